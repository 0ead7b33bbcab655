//! A machine takes one enum of requests, and answers with one of responses. This pairs their variants in one place,
//! so that an asker gets the type that belongs to its request.

/// A request, and the way from its response to a `T`.
pub struct Typed<Request, Response, T> {
    pub request: Request,
    pub open: fn(Response) -> T,
}

/// Each row gives `Request` a constructor: its signature, the request that it makes, and the response to that.
macro_rules! typed_requests {
    ($(fn $name:ident($($arg:ident: $kind:ty),*) -> $reply:ty: $request:expr, $response:pat => $value:expr;)+) => {
        pub type Typed<T> = $crate::coordinator::typed::Typed<Request, Response, T>;

        impl Request {
            $(pub fn $name($($arg: $kind),*) -> Typed<$reply> {
                let open = |response| match response {
                    $response => $value,
                    other => panic!("`{}` was answered with {other:?}", stringify!($name)),
                };
                Typed { request: $request, open }
            })+
        }
    };
}
pub(super) use typed_requests;
