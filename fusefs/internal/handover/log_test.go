package handover

import (
	"errors"
	"flag"
	"maps"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"mqfs/backend"
)

var (
	texts   = Define[string, string]("texts")
	numbers = DefineSlot[int]("numbers")
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // -rapid.seed=0 picks a random one
	m.Run()
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func size(t rapid.TB, fd int) int64 {
	var st unix.Stat_t
	must(t, unix.Fstat(fd, &st))
	return st.Size
}

func TestASuccessorFindsEveryWholeChange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		files, err := NewFiles()
		must(t, err)
		defer func() { _, _ = unix.Close(files[0]), unix.Close(files[1]) }()
		l, err := Open(files)
		must(t, err)
		wantTexts, wantNumbers := map[string]string{}, map[uint64]int{}
		key, handle := rapid.SampledFrom([]string{"", "a", "\xff"}), rapid.Uint64Range(0, 2)
		takeOver := func(t *rapid.T) {
			l, err = Open(files)
			must(t, err)
			if !maps.Equal(texts.In(l).All(), wantTexts) || !maps.Equal(numbers.In(l).All(), wantNumbers) {
				t.Fatalf("got %.20q and %v", texts.In(l).All(), numbers.In(l).All())
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				k, text := key.Draw(t, "key"), strings.Repeat("\xfe", rapid.SampledFrom([]int{0, 1, minRewriteSize / 2}).Draw(t, "size"))
				texts.In(l).Put(k, text)
				wantTexts[k] = text
			},
			"delete": func(t *rapid.T) {
				k := key.Draw(t, "key")
				texts.In(l).Delete(k)
				delete(wantTexts, k)
			},
			"fill a slot": func(t *rapid.T) {
				h, n := handle.Draw(t, "handle"), rapid.IntRange(0, 2).Draw(t, "number")
				numbers.Of(WithCall(t.Context(), Call{Log: l, Handle: h})).Put(n)
				wantNumbers[h] = n
			},
			"close a file": func(t *rapid.T) {
				h := handle.Draw(t, "handle")
				l.EmptySlots(h)
				delete(wantNumbers, h)
			},
			"take over": takeOver,
			"reload": func(t *rapid.T) {
				l.Close()
				takeOver(t)
			},
			"die in a change": func(t *rapid.T) {
				if l.end >= l.rewriteAt {
					t.Skip()
				}
				start := l.end
				texts.In(l).Put("torn", "text")
				cut := rapid.Int64Range(start+lengthSize, l.end).Draw(t, "cut")
				must(t, writeAt(files[l.current], filler()[:lengthSize], start))
				must(t, writeAt(files[l.current], filler()[:l.end-cut], cut))
				takeOver(t)
			},
			"die in a rewrite": func(t *rapid.T) {
				must(t, writeAt(files[1-l.current], []byte("half of the rows"), headerSize))
				takeOver(t)
			},
		})
	})
}

func TestTheFilesStayInProportionToTheRows(t *testing.T) {
	files, err := NewFiles()
	must(t, err)
	l, err := Open(files)
	must(t, err)
	for range 10_000 {
		texts.In(l).Put("key", strings.Repeat("x", 1000))
	}
	if total := size(t, files[0]) + size(t, files[1]); total > 2*minRewriteSize {
		t.Errorf("one row takes %d bytes", total)
	}

	// State that has missed a change is not handed on, until it has been written anew.
	l.fail(syscall.ENOMEM)
	if _, err := Open(files); err == nil {
		t.Error("a successor takes old state")
	}
	must(t, l.Check())
	if l, err = Open(files); err != nil || len(texts.In(l).All()) != 1 {
		t.Errorf("after a rewrite: %v", err)
	}
}

func TestAFailureKeepsItsKindAndText(t *testing.T) {
	for _, kind := range []error{backend.ErrTooLarge, backend.ErrUnknown, syscall.ENOSPC} {
		if back := FailureOf(backend.Errorf(kind, "why")).Err(); !errors.Is(back, kind) || back.Error() != "why" {
			t.Errorf("%v comes back as %#v", kind, back)
		}
	}
}
