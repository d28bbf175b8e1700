//! The class API, sizing and the webhooks.
