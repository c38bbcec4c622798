// Package deploy holds what sets a machine up for Rekindle and puts its parts together.
package deploy
