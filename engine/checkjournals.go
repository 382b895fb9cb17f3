package engine

import (
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"mqfs/internal/journal"
)

// checkJournals checks every journal in mqfs/, those of drafts and acknowledgements too.
// A change that has one sound copy left is not lost, so only the others count.
func (c *checker) checkJournals() error {
	entries, err := c.disk.ReadDir(c.path(ownDir))
	for _, e := range entries {
		name := ownDir + "/" + e.Name
		if name != catalogFile && name != offsetsFile && !strings.HasSuffix(name, ".journal") {
			continue
		}
		_, damaged, loadErr := journal.Load[jsontext.Value](c.disk, c.path(name))
		if err = errors.Join(err, ignoreMissing(loadErr)); damaged > 0 {
			c.damagedFile(c.path(name), 0, fmt.Errorf("%d of its changes cannot be read in either copy", damaged))
		}
	}
	return err
}
