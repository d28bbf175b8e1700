//! What a long-running process needs: leadership, health, metrics, certificates and shutdown.
