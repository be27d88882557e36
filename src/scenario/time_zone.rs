//! The settings that say on which clock a site's dates are written.

use std::path::PathBuf;

use crate::base::Result;
use crate::io::Dates;
use crate::settings::tree::Setting;

pub fn dates(tree: &Setting) -> Result<Dates> {
    Ok(tree.get("timezone").map(|zone| zone.parse(Dates::in_zone)).transpose()?.unwrap_or_default())
}

pub fn history_folder(tree: &Setting) -> Result<Option<PathBuf>> {
    Ok(tree.get("history").map(Setting::as_text).transpose()?.map(PathBuf::from))
}
