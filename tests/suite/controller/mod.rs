//! The class controller.
