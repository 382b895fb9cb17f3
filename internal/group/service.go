// Package group is consumer groups, for every back end.
package group

// Service runs the consumer groups of one back end.
type Service struct{}
