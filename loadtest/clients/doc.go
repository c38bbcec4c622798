// Package clients runs the tests in jobs/python/tests, of the Python package,
// its example agent and `rekindle mcp`, against one `rekindle dev`.
package clients
