pub mod go_json;
pub mod names;
pub mod yaml;
