package main

import (
	"bufio"
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestMain(m *testing.M) {
	playRole()
	os.Exit(m.Run())
}

// replay is a side that reports the given figures, one in each round.
func replay(name string, figures ...float64) side {
	return side{name: name, measure: func(*bench) (float64, error) {
		next := figures[0]
		figures = figures[1:]
		return next, nil
	}}
}

func rowOf(name string, u unit, sides ...side) row {
	return row{name, "a | b", u, func(*bench) ([]side, error) { return sides, nil }}
}

func TestTableGivesTheMedianOfEachRoundsRatio(t *testing.T) {
	b := &bench{rounds: 3}
	got := table([]outcome{
		b.run(rowOf("rate", perSecond, replay("mqfs", 2e6, 9e6, 4e6),
			replay("slow", 1e6, 3e6, 1e6), replay("fast", 2e6, 9e6, 1e6))),
		b.run(rowOf("time", seconds, replay("large", 2e-3, 2e-3, 2e-3), replay("small", 1e-3, 1e-3, 1e-3))),
		b.run(rowOf("broken", seconds, side{name: "mqfs", measure: func(*bench) (float64, error) { return 1, errors.New("lost\none") }})),
	})
	want := strings.ReplaceAll(`| Work | mqfs | Compared with | Ratio |
|---|---|---|---|
| a \| b ('rate') | 4.00M/s (2.00–9.00) | slow: 1.00M/s (1.00–3.00) | 3.00× (2.00–4.00) |
|  |  | fast: 2.00M/s (1.00–9.00) | 1.00× (1.00–4.00) |
| a \| b ('time') | large: 2.00 ms | small: 1.00 ms | 2.00× |
| a \| b ('broken') | **failed**: mqfs: lost one |  |  |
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
		all = results{Commit: "abc1234", Setting: "a laptop."}
		if err := all.keepEarlierRows(dir); err != nil {
			t.Fatal(err)
		}
		o := b.run(rowOf(run.name, seconds, replay("mqfs", 1), replay("<peer>", 2)))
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
	if err := xml.Unmarshal([]byte(chart(all)), &svg); err != nil || !slices.Contains(svg.Texts, "second / <peer>") {
		t.Errorf("the chart has the texts %q: %v", svg.Texts, err)
	}
	if !slices.Contains(svg.Texts, "2.00×") {
		t.Errorf("half the time is not drawn as twice the speed: %q", svg.Texts)
	}
	if !strings.Contains(all.markdown(), "from commit abc1234") {
		t.Errorf("the table names no commit:\n%s", all.markdown())
	}
}

func TestRowsOfAnotherCommitOrSettingAreRefused(t *testing.T) {
	dir := t.TempDir()
	if err := (results{Commit: "abc1234", Setting: "a laptop."}).save(dir); err != nil {
		t.Fatal(err)
	}
	for want, later := range map[string]results{
		"commit abc1234":  {Commit: "def5678", Setting: "a laptop."},
		"another setting": {Commit: "abc1234", Setting: "a server."},
	} {
		if err := later.keepEarlierRows(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
}

func TestFiguresAreRecordedOnlyFromACleanCheckout(t *testing.T) {
	repo := t.TempDir()
	in := func(script string) string {
		t.Helper()
		cmd := bash(script)
		cmd.Dir, cmd.Env = repo, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + repo}
		text, err := output(cmd)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	if _, err := commitToRecord(repo, repo+"/docs"); err == nil {
		t.Error("a directory that is no checkout was accepted")
	}
	head := in(`git init -q; mkdir docs; touch main.go docs/performance.md; git add .
		git -c user.name=test -c user.email=test@example.com commit -qm first; git rev-parse --short HEAD`)
	for _, step := range []struct {
		change string
		clean  bool
	}{
		{"true", true},
		{"echo 1 | tee docs/performance.{md,json,svg}", true},
		{"touch new.go", false},
		{"rm new.go; echo 1 > main.go", false},
	} {
		in(step.change)
		if commit, err := commitToRecord(repo, repo+"/docs"); (err == nil) != step.clean || step.clean && commit != head {
			t.Errorf("after %q: commit %q, %v", step.change, commit, err)
		}
	}
	if commit, err := commitToRecord(repo, ""); err != nil || commit != head+"-dirty" {
		t.Errorf("without --out: commit %q, %v", commit, err)
	}
}

func TestTwoBuildsTakeTurnsAndRunNoPeers(t *testing.T) {
	this := &bench{rounds: 2, comparing: true, binary: "this"}
	other := &bench{comparing: true, binary: "other"}
	var events []string
	taking := func(figure float64) row {
		return row{name: "start", unit: seconds, plan: func(b *bench) ([]side, error) {
			b.cleanup(func() error {
				events = append(events, "end "+b.binary)
				return nil
			})
			return []side{{name: "mqfs", measure: func(b *bench) (float64, error) {
				events = append(events, b.binary)
				return figure, nil
			}}, {name: "a peer, which panics if it is measured"}}, nil
		}}
	}
	got := comparisonTable([]outcome{this.run(versus(taking(1), taking(4), other))})
	if want := "| start | 1.00 s | 4.00 s | 0.250× | lower |\n"; !strings.HasSuffix(got, want) {
		t.Errorf("got\n%swant it to end in\n%s", got, want)
	}
	if diff := cmp.Diff([]string{"this", "other", "other", "this", "end other", "end this"}, events); diff != "" {
		t.Error(diff)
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

func TestAnEarlyRepeatedOrLostMessageFailsTheRowOfLateness(t *testing.T) {
	due := func(number int) time.Time { return time.Now().Add(time.Duration(2*number-3) * time.Hour) }
	for text, want := range map[string]string{"1..\n0..\n": "<nil>", "0..\n2..\n": "never written", "0..\n0..\n": "twice", "1..\n": "1 messages of 2"} {
		if _, err := readLateness(bufio.NewReader(strings.NewReader(text)), 2, due); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gives %v", text, err)
		}
	}
	if _, err := readLateness(bufio.NewReader(strings.NewReader("2..\n")), 3, due); !strings.Contains(fmt.Sprint(err), "early") {
		t.Errorf("an early message gives %v", err)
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
