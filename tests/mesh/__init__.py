"""Onceward under the real control planes of Istio and Envoy Gateway. `make test-mesh` runs these tests."""
