package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// programRow matches a row of the table of programs, and captures the script that it links to.
var programRow = regexp.MustCompile(`^\| \[[^]]+\]\(\.\./integration/(testdata/programs/[\w/]+\.txtar)\) \| [^|]*\d[^|]* \| [^|]+ \|[^|]*\|$`)

func TestEveryProgramInTheManualIsTested(t *testing.T) {
	page, err := os.ReadFile("../docs/programs.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| Program | Version | What is done | Needs |\n|---|---|---|---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	var listed []string
	for row := range strings.SplitSeq(table, "\n") {
		cells := programRow.FindStringSubmatch(row)
		if cells == nil {
			t.Fatalf("want a link to a script, a version, what is done and what that needs: %q", row)
		}
		listed = append(listed, cells[1])
	}
	quick, _ := filepath.Glob("testdata/programs/*.txtar") // the patterns are well formed
	slow, _ := filepath.Glob("testdata/programs/slow/*.txtar")
	scripts := append(quick, slow...)
	slices.Sort(scripts)
	slices.Sort(listed)
	if !slices.Equal(listed, scripts) {
		t.Errorf("the rows link to\n%s\nbut the scripts are\n%s", strings.Join(listed, "\n"), strings.Join(scripts, "\n"))
	}
}
