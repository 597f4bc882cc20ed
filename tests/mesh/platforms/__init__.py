"""The real control planes, each installed by its own Helm charts."""
