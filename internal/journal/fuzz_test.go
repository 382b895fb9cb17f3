package journal

import (
	"bytes"
	"testing"
)

// Garbage before and after a change neither hides it nor stops the parse.
func FuzzParse(f *testing.F) {
	f.Add([]byte("\x00\x00\n00000000 {}\n"), []byte("\n{"))
	f.Fuzz(func(t *testing.T, before, after []byte) {
		data, err := newChange(1<<40, 0, "key", []byte("7")).appendTo(bytes.Clone(before))
		if err != nil {
			t.Fatal(err)
		}
		// An error means that the fuzzer has forged a line with a right checksum.
		if found, err := parse[int]("fuzz", append(data, after...)); err == nil && found.rows["key"].value != 7 {
			t.Fatalf("the change was lost between %q and %q", before, after)
		}
	})
}
