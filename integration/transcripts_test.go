package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// A newcomer types these pages' examples first, in order, in a new mount.
func TestTranscriptsPrintWhatTheyShow(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"README.md", "docs/concepts.md", "docs/deleting.md", "docs/jobs.md", "docs/outbox.md", "docs/settings.md"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSandbox(t)
			page, err := os.ReadFile("../" + name)
			s.must(err)
			var script, want strings.Builder
			for _, block := range codeBlock.FindAllStringSubmatch(string(page), -1) {
				if !strings.HasPrefix(block[0], "```console\n") {
					continue
				}
				for line := range strings.Lines(block[1]) {
					if command, ok := strings.CutPrefix(line, "$ "); ok {
						script.WriteString(command)
					} else {
						want.WriteString(line)
					}
				}
			}
			if want.Len() == 0 {
				t.Fatal("the page shows no output")
			}
			s.mount("mq")
			if diff := cmp.Diff(want.String(), s.bash("cd mq\n"+script.String())); diff != "" {
				t.Errorf("-page +mount:\n%s", diff)
			}
		})
	}
}
