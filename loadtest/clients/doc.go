// Package clients runs the tests of the Python and TypeScript packages against
// one `rekindle dev`. Python's also cover its example agent and `rekindle mcp`.
package clients
