package ingest

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// usualHolds are the names under which programs keep a file that is not yet whole.
var usualHolds = []string{".*", "*.tmp", "*.temp", "*.part", "*.filepart", "*.partial", "*.lock", "*.lck", "*~"}

// CheckHold reports why a pattern cannot go in Options.Hold.
func CheckHold(glob string) error {
	if glob == "" || strings.Contains(glob, "/") {
		return errors.New("a pattern is matched against a file's name, so it cannot be empty or have a slash; use one such as '*.upload'")
	}
	if _, err := path.Match(glob, ""); err != nil {
		return fmt.Errorf("%w; close each [ and put a backslash before a literal one", err)
	}
	return nil
}

// CheckMarker reports why a suffix cannot be Options.Marker.
func CheckMarker(suffix string) error {
	if suffix == "" || len(suffix) >= maxName || strings.ContainsAny(suffix, "/*\x00") {
		return errors.New("a marker is the ending added to a file's name, with no slash or star; use one such as .done")
	}
	return nil
}

// isHeld reports whether a file of that name waits to be renamed.
func (o *Options) isHeld(name string) bool {
	matches := func(glob string) bool {
		ok, _ := path.Match(glob, name) // a bad pattern matches nothing
		return ok
	}
	return slices.ContainsFunc(usualHolds, matches) || slices.ContainsFunc(o.Hold, matches)
}

const maxName = 255
