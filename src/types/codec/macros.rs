//! `Codec` for a struct or an enum, from a list of its fields.

/// Stores a struct as the named fields, in the order given. `Earlier` gives the `later` ones their defaults.
macro_rules! stored_fields {
    ($name:ident { $($field:tt),+ $(,)? } later { $($later:tt),+ }) => {
        $crate::types::codec::stored_fields!($name { $($field),+, $($later),+ });

        impl $crate::types::codec::Grown for $name {
            fn put_earlier(&self, out: &mut Vec<u8>) {
                $($crate::types::codec::Codec::put(&self.$field, out);)+
            }
        }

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

/// Stores an enum as a one-byte tag and then the variant's fields. A tag is never given a new meaning:
/// a function named after `else` decodes earlier layouts. One named after `unless` writes such a layout whenever that
/// can hold the value, so that older releases read all that they can, and says whether it has.
macro_rules! stored_variants {
    ($name:ident {
        $($tag:literal => $variant:ident $({ $($field:ident),* $(,)? })? $(($($item:ident),+))?),+ $(,)?
    } $(else $retired:path $(, unless $earlier:path)?)?) => {
        impl $crate::types::codec::Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($(if $earlier(self, out) {
                    return;
                })?)?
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
                    _ => Err($crate::types::codec::Malformed)$(.or_else(|_| $retired(tag, input)))?,
                }
            }
        }
    };
}
pub(crate) use stored_variants;
