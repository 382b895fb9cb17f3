package main

import (
	"bytes"
	"encoding/xml"
	"errors"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestMain(m *testing.M) {
	playRole()
	os.Exit(m.Run())
}

// replay is a side that reports the given figures, one in each round.
func replay(name string, goal target, figures ...float64) side {
	return side{name: name, target: goal, measure: func(*bench) (float64, error) {
		next := figures[0]
		figures = figures[1:]
		return next, nil
	}}
}

func rowOf(name string, u unit, sides ...side) row {
	return row{name, "a | b", u, func(*bench) ([]side, error) { return sides, nil }}
}

func TestTableJudgesTheMedianOfEachRoundsRatio(t *testing.T) {
	b := &bench{rounds: 3}
	got := table([]outcome{
		b.run(rowOf("rate", perSecond, replay("mqfs", target{}, 2e6, 9e6, 4e6),
			replay("slow", atLeast(3), 1e6, 3e6, 1e6), replay("fast", atLeast(2), 2e6, 9e6, 1e6))),
		b.run(rowOf("time", seconds, replay("large", target{}, 2e-3, 2e-3, 2e-3), replay("small", atMost(1.5), 1e-3, 1e-3, 1e-3))),
		b.run(rowOf("broken", seconds, side{name: "mqfs", measure: func(*bench) (float64, error) { return 1, errors.New("lost\none") }})),
	})
	want := strings.ReplaceAll(`| Work | mqfs | Beside | Ratio | Target | Result |
|---|---|---|---|---|---|
| a \| b ('rate') | 4.00M/s (2.00–9.00) | slow: 1.00M/s (1.00–3.00) | 3.00× (2.00–4.00) | ≥ 3× | met |
|  |  | fast: 2.00M/s (1.00–9.00) | 1.00× (1.00–4.00) | ≥ 2× | **missed** |
| a \| b ('time') | large: 2.00 ms | small: 1.00 ms | 2.00× | ≤ 1.5× | **missed** |
| a \| b ('broken') |  |  |  |  | **failed**: mqfs: lost one |
`, "'", "`")
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if got := median([]float64{4, 1, 2, 9}); got != 3 {
		t.Errorf("the median of an even number of figures is %v, want 3", got)
	}
}

func TestALaterRunReplacesOnlyItsRows(t *testing.T) {
	dir, b := t.TempDir(), &bench{rounds: 1}
	var all results
	for _, run := range []struct {
		name    string
		peakMiB int64
	}{{"second", 300}, {"first", 50}, {"second", 20}} {
		var err error
		if all, err = loadResults(dir); err != nil {
			t.Fatal(err)
		}
		o := b.run(rowOf(run.name, seconds, replay("mqfs", target{}, 1), replay("<peer>", atMost(1), 2)))
		o.PeakAnon = run.peakMiB << 20
		all.put(o, []string{"first", "second"})
		if err := all.save(dir); err != nil {
			t.Fatal(err)
		}
	}
	if len(all.Rows) != 2 || all.Rows[0].Name != "first" || !strings.Contains(all.markdown(), "in `first`: 50.0 MiB") {
		t.Errorf("got\n%s", all.markdown())
	}
	var svg struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(chart(all.withMemory())), &svg); err != nil || !slices.Contains(svg.Texts, "second / <peer>") {
		t.Errorf("the chart has the texts %q: %v", svg.Texts, err)
	}
}

func TestLinesMatchOnlyThemselves(t *testing.T) {
	b, l := &bench{work: t.TempDir()}, lines{count: 5000, size: 100}
	path, err := b.writeFile(l.writePlain)
	if err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(path)
	if err := errors.Join(err, l.match(int64(bytes.Count(text, []byte("\n"))), crc32.ChecksumIEEE(text))); err != nil {
		t.Fatal(err)
	}
	copy(text, text[101:202])
	if l.match(5000, crc32.ChecksumIEEE(text)) == nil {
		t.Error("a repeated line passed for a lost one")
	}
}

func TestNullFileSystem(t *testing.T) {
	if _, err := os.Stat("/dev/fuse"); err != nil || os.Geteuid() != 0 {
		t.Skip("needs root and /dev/fuse")
	}
	b := &bench{work: t.TempDir()}
	err := b.scoped(func() error {
		null, err := b.mountNull()
		if err != nil {
			return err
		}
		got, err := output(bash(`head -c 3M /dev/zero > "$1"; echo a > "$1"; cat "$1" "$2" | uniq -c`, null.sink(), null.source(30_000*nullLine)))
		if want := "30000 " + strings.Repeat(".", nullLine-1); got != want {
			t.Errorf("read %.300q, want %q", got, want)
		}
		return err
	})
	if left, _ := os.ReadDir(b.work); err != nil || len(left) > 0 {
		t.Errorf("left %v behind: %v", left, err)
	}
}
