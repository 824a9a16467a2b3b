//! Gives every API type Go's JSON habits: zero values are left out, and absent or null reads as zero.

use serde::{Deserialize, Deserializer};

pub const GROUP: &str = "fleet.cattle.io";
pub const VERSION: &str = "v1alpha1";

/// A resource with a status subresource.
pub trait HasStatus {
    type Status: Clone + PartialEq + serde::Serialize + Send + Sync;

    fn status(&self) -> &Self::Status;
}

pub(super) fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(super) fn null_as_zero<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// Declares structs. Fields under `always` are written even when zero; those under `inline` are flattened.
macro_rules! structs {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident { $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)* }
        $(always { $($(#[$always_meta:meta])* pub $always:ident: $always_type:ty,)* })?
        $(inline { $(pub $inline:ident: $inline_type:ty,)* })?
    )*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name {
            $(
                $(#[$field_meta])*
                #[serde(skip_serializing_if = "super::wire::is_zero", deserialize_with = "super::wire::null_as_zero")]
                pub $field: $type,
            )*
            $($(
                $(#[$always_meta])*
                #[serde(deserialize_with = "super::wire::null_as_zero")]
                pub $always: $always_type,
            )*)?
            $($(
                #[serde(flatten)]
                pub $inline: $inline_type,
            )*)?
        }
    )*};
}

/// Declares a resource: the given fields, after `apiVersion`, `kind` and `metadata`. Its group is Fleet's by default.
macro_rules! resource {
    (
        in $group:path as $api_version:ty;
        $(#[$meta:meta])*
        pub struct $name:ident($plural:literal, $scope:ident) { $($fields:tt)* }
        $(status: $status:ty)?
    ) => {
        structs! {
            $(#[$meta])*
            #[serde(tag = "kind")]
            pub struct $name {
                $($fields)*
                $(
                    /// What was last observed.
                    pub status: $status,
                )?
            } always {
                #[schemars(skip)]
                pub api_version: $api_version,
                #[schemars(skip)]
                pub metadata: kube::core::ObjectMeta,
            }
        }

        $(impl super::HasStatus for $name {
            type Status = $status;

            fn status(&self) -> &$status {
                &self.status
            }
        })?

        impl kube::Resource for $name {
            type DynamicType = ();
            type Scope = kube::core::$scope;

            fn kind((): &()) -> std::borrow::Cow<'_, str> {
                stringify!($name).into()
            }

            fn group((): &()) -> std::borrow::Cow<'_, str> {
                $group.into()
            }

            fn version((): &()) -> std::borrow::Cow<'_, str> {
                super::VERSION.into()
            }

            fn plural((): &()) -> std::borrow::Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &kube::core::ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut kube::core::ObjectMeta {
                &mut self.metadata
            }
        }
    };
    ($(#[$meta:meta])* pub $($rest:tt)*) => {
        resource! { in super::GROUP as super::ApiVersion; $(#[$meta])* pub $($rest)* }
    };
}

/// Gives a type a schema written out in JSON.
macro_rules! schema {
    ($type:ty, $($schema:tt)*) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($($schema)*)
            }
        }
    };
}
