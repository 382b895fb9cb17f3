package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"mqfs/engine"
)

func TestVersionNamesTheFormatThatTheEngineWrites(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	store, err := engine.Open(dir, engine.Options{})
	if err == nil {
		err = errors.Join(store.Capabilities().Upgrade(), store.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	catalog, err := os.ReadFile(filepath.Join(dir, "mqfs", "catalog"))
	written := regexp.MustCompile(`(?s).*"version":([0-9]+)`).FindSubmatch(catalog)
	if written == nil {
		t.Fatalf("no version in the catalog %q: %v", catalog, err)
	}
	for _, word := range []string{"version", "--version"} {
		if code, said := say(word); code != exitOK || !strings.Contains(said, fmt.Sprintf("(store format %s,", written[1])) {
			t.Errorf("mqfs %s: exit code %d and %q for a store of format %s", word, code, said, written[1])
		}
	}
}
