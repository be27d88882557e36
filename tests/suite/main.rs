//! Tests that use the binary as a person would. They share one executable, which links once.

mod bad_input;
mod docs;
mod generator;
mod outputs;
mod properties;
mod public_data;
mod random_site;
mod readers;
mod recordings;
mod scheduling;
mod support;
