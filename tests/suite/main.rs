//! Tests that use the binary as a person would, or the library as a program would. They share one executable, which links once.

mod advice;
mod bad_input;
mod browser;
mod causes;
mod check;
mod decisions;
mod docs;
mod first_steps;
mod forecast;
mod generator;
mod history;
#[cfg(target_os = "linux")]
mod hostile_input;
mod kueue;
mod kueue_cases;
mod kueue_properties;
mod kueue_recordings;
mod layers;
mod library;
#[cfg(target_os = "linux")]
mod live;
mod manifests;
#[cfg(unix)]
mod mock_slurm;
mod operations;
mod outputs;
mod own_site;
mod people;
mod properties;
mod pseudonyms;
mod public_data;
mod purchases;
mod random_site;
mod readers;
mod recorded;
mod recordings;
mod round_trip;
mod sacct;
mod safety;
mod scheduling;
mod shortcuts;
mod site_features;
mod slurm_output;
mod snapshot;
mod speeds;
mod stand_in;
mod stored;
mod story;
mod studies;
mod support;
mod traits;
mod twin_edits;
mod validate;
