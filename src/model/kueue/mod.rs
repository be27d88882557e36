//! Kubernetes' and Kueue's objects.

pub mod kubernetes;
pub mod objects;
