mod agreement;
mod cluster;
mod examples;
mod holds;
mod properties;
mod world;
