//go:build !amd64

package render

func findEscapes(text []byte) escapes { return findEscapesByTable(text) }
