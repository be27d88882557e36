//! Opens inputs and turns bytes into text and tables, and the reverse.

pub mod commit;
mod dates;
pub mod hash;
mod input_file;
mod open;
pub mod parquet;
pub mod paths;
pub mod sheet;
pub mod table;
pub mod text;

pub use self::dates::Dates;
pub use self::input_file::{InputFile, is_same_file};
pub use self::open::last_opened;
pub use self::sheet::{Cell, Column, Sheet, write_table};
pub use self::text::decode;
