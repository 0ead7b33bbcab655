//! `Codec` for a struct or an enum, from a list of its fields.

/// Stores a struct as the named fields, in the order given. `Earlier` gives the `later` ones their defaults.
macro_rules! stored_fields {
    ($name:ident { $($field:tt),+ $(,)? } later { $($later:tt),+ }) => {
        $crate::types::codec::stored_fields!($name { $($field),+, $($later),+ });

        impl $crate::types::codec::Codec for $crate::types::codec::Earlier<$name> {
            fn put(&self, _: &mut Vec<u8>) {
                unreachable!("an earlier layout is only read");
            }

            fn get(input: &mut &[u8]) -> Result<Self, $crate::types::codec::Malformed> {
                Ok(Self($name { $($field: $crate::types::codec::Codec::get(input)?),+, $($later: Default::default()),+ }))
            }
        }
    };
    ($name:ident { $($field:tt),+ $(,)? }) => {
        impl $crate::types::codec::Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::types::codec::Codec::put(&self.$field, out);)+
            }

            fn get(input: &mut &[u8]) -> Result<Self, $crate::types::codec::Malformed> {
                Ok(Self { $($field: $crate::types::codec::Codec::get(input)?),+ })
            }
        }
    };
}
pub(crate) use stored_fields;

/// Stores an enum as a one-byte tag and then the variant's fields. A tag is never given a new meaning.
/// With `else Legacy`, that trait reads the tags that are no longer written.
macro_rules! stored_variants {
    ($name:ident {
        $($tag:literal => $variant:ident $({ $($field:ident),* $(,)? })? $(($($item:ident),+))?),+ $(,)?
    } $(else $legacy:ident)?) => {
        impl $crate::types::codec::Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $({ $($field),* })? $(($($item),+))? => {
                        out.push($tag);
                        $($($crate::types::codec::Codec::put($field, out);)*)?
                        $($($crate::types::codec::Codec::put($item, out);)+)?
                    })+
                }
            }

            fn get(input: &mut &[u8]) -> Result<Self, $crate::types::codec::Malformed> {
                let tag = <u8 as $crate::types::codec::Codec>::get(input)?;
                match tag {
                    $($tag => {
                        $($(let $field = $crate::types::codec::Codec::get(input)?;)*)?
                        $($(let $item = $crate::types::codec::Codec::get(input)?;)+)?
                        Ok(Self::$variant $({ $($field),* })? $(($($item),+))?)
                    })+
                    _ => Err($crate::types::codec::Malformed)
                        $(.or_else(|_| <Self as $crate::types::codec::$legacy>::get_legacy(tag.into(), input)))?,
                }
            }
        }
    };
}
pub(crate) use stored_variants;

/// Declares an enum with each variant's tag beside it, and stores it as `stored_variants!` does. Fields are stored in
/// the order of their declaration, which therefore never changes.
macro_rules! stored_enum {
    ($(#[$attribute:meta])* pub enum $name:ident {
        $($(#[$doc:meta])* $tag:literal => $variant:ident
            $({ $($field:ident: $field_type:ty),* $(,)? })? $(($($item:ident: $item_type:ty),+))?,)+
    } $(else $legacy:ident)?) => {
        $(#[$attribute])*
        pub enum $name {
            $($(#[$doc])* $variant $({ $($field: $field_type),* })? $(($($item_type),+))?,)+
        }
        $crate::types::codec::stored_variants!($name {
            $($tag => $variant $({ $($field),* })? $(($($item),+))?),+
        } $(else $legacy)?);
    };
}
pub(crate) use stored_enum;
