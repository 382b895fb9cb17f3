package fusefs

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"mqfs/engine"
	"mqfs/fusefs/internal/rights"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

// A kernel makes requests as the real one does. It outlives its workers.
type kernel struct {
	worker
	unique  uint64
	handles map[string]uint64
	read    string // all that has been read from follow
}

// A step is one request, after the lookups that lead to it.
type step struct {
	name     string
	releases string
	do       func(k *kernel) fuse.Status
}

func (k *kernel) header(path string) fuse.InHeader {
	return fuse.InHeader{Unique: k.unique, NodeId: k.walk(path).ID}
}

func open(file, path string, flags uint32) step {
	return step{name: "open " + path, do: func(k *kernel) fuse.Status {
		var out fuse.OpenOut
		defer func() { k.handles[file] = out.Fh }()
		return k.Open(nil, &fuse.OpenIn{InHeader: k.header(path), Flags: flags}, &out)
	}}
}

func create(file, dir string) step {
	return step{name: "create " + file, do: func(k *kernel) fuse.Status {
		var out fuse.CreateOut
		defer func() { k.handles[file] = out.Fh }()
		return k.Create(nil, &fuse.CreateIn{InHeader: k.header(dir), Flags: syscall.O_WRONLY | syscall.O_EXCL}, file, &out)
	}}
}

func write(file, text string) step {
	return step{name: fmt.Sprintf("write %.20q to %s", text, file), do: func(k *kernel) fuse.Status {
		_, status := k.Write(nil, &fuse.WriteIn{InHeader: fuse.InHeader{Unique: k.unique}, Fh: k.handles[file], Flags: syscall.O_APPEND}, []byte(text))
		return status
	}}
}

func read(file string, size int) step {
	return step{name: "read " + file, do: func(k *kernel) fuse.Status {
		in := fuse.ReadIn{Fh: k.handles[file], Offset: uint64(len(k.read)), Size: uint32(size), ReadFlags: fuse.READ_LOCKOWNER}
		result, status := k.Read(nil, &in, make([]byte, size))
		if status.Ok() {
			got, _ := result.Bytes(nil)
			k.read += string(got)
		}
		return status
	}}
}

func flush(file string) step {
	return step{name: "flush " + file, do: func(k *kernel) fuse.Status { return k.Flush(nil, &fuse.FlushIn{Fh: k.handles[file]}) }}
}

func release(file string) step {
	return step{name: "release " + file, releases: file, do: func(k *kernel) fuse.Status {
		k.Release(nil, &fuse.ReleaseIn{Fh: k.handles[file]})
		return fuse.OK
	}}
}

func mkdir(dir, name string) step {
	return step{name: "mkdir " + name, do: func(k *kernel) fuse.Status {
		return k.Mkdir(nil, &fuse.MkdirIn{InHeader: k.header(dir)}, name, new(fuse.EntryOut))
	}}
}

func rename(dir, name, toDir, to string) step {
	return step{name: "rename " + name, do: func(k *kernel) fuse.Status {
		return k.Rename(nil, &fuse.RenameIn{InHeader: k.header(dir), Newdir: k.walk(toDir).ID}, name, to)
	}}
}

func unlink(dir, name string) step {
	return step{name: "unlink " + name, do: func(k *kernel) fuse.Status { return k.Unlink(nil, new(k.header(dir)), name) }}
}

func link(path, toDir, to string) step {
	return step{name: "link " + path, do: func(k *kernel) fuse.Status {
		return k.Link(nil, &fuse.LinkIn{InHeader: k.header(toDir), Oldnodeid: k.walk(path).ID}, to, new(fuse.EntryOut))
	}}
}

func setAttr(path, file string, change fuse.SetAttrInCommon) step {
	return step{name: "change " + path, do: func(k *kernel) fuse.Status {
		change.InHeader, change.Fh = k.header(path), k.handles[file]
		return k.SetAttr(nil, &fuse.SetAttrIn{SetAttrInCommon: change}, new(fuse.AttrOut))
	}}
}

func writeAt(file string, off uint64, text string, flags uint32) step {
	return step{name: fmt.Sprintf("write %.20q to %s", text, file), do: func(k *kernel) fuse.Status {
		_, status := k.Write(nil, &fuse.WriteIn{InHeader: fuse.InHeader{Unique: k.unique}, Fh: k.handles[file], Offset: off, WriteFlags: flags}, []byte(text))
		return status
	}}
}

// refused is a step that has to fail with an errno.
func refused(want syscall.Errno, s step) step {
	return step{name: s.name, do: func(k *kernel) fuse.Status {
		if s.do(k) != fuse.Status(want) {
			return fuse.EINVAL
		}
		return fuse.OK
	}}
}

func drop(file, text string) []step {
	return []step{create(file, inboxOfT), write(file, text), flush(file), release(file)}
}

func set(name, value string) []step {
	return []step{open(name, "topics/t/settings/"+name, syscall.O_WRONLY|syscall.O_TRUNC), write(name, value+"\n"), flush(name), release(name)}
}

// endRests is no request, but what a worker does in the background.
var endRests = append(set("quiet", "0"), step{name: "publish what has rested", do: func(k *kernel) fuse.Status {
	k.services.Ingest.Inboxes.PublishRested()
	return fuse.OK
}})

const (
	inboxOfT     = "topics/t/inbox"
	scheduledOfT = "topics/t/scheduled"
)

// keyedLines takes bodies and keys by turns.
func keyedLines(pairs ...string) (text string) {
	for pair := range slices.Chunk(pairs, 2) {
		text += fmt.Sprintf(`{"body":%q,"keys":[%q]}`+"\n", pair[0], pair[1])
	}
	return text
}

func pendingName(offset int64) string { return "0-" + layout.FileName(offset) }

const outboxPath = "groups/g/t/outbox"

// stories are what programs do, with what the files hold at the end. All start with the topics t and u, and a group in t.
var stories = map[string]struct {
	steps []step
	want  map[string]string
	read  string
}{
	"lines": {
		steps: []step{
			open("a", "topics/t/append", syscall.O_WRONLY), open("b", "topics/t/append", syscall.O_WRONLY),
			write("a", "1\n2"), write("b", "b"), flush("a"), write("a", "2\n"+manyLines+longLine), flush("b"), write("a", longLine), flush("a"),
			write("a", "\nlast"), flush("a"), release("a"), release("b"),
		},
		want: map[string]string{"topics/t/at/all": "1\n22\n" + manyLines + longLine + longLine + "\nlast\nb\n"},
	},
	"JSON": {
		steps: []step{
			mkdir("topics/t/queues", "1"), open("a", "json/topics/t/append", syscall.O_WRONLY),
			write("a", `{"body":"1","queue":1}`+"\n"+`{"body":"2","queue":0}`+"\n"+`{"body":"`+longLine), write("a", `","queue":1}`), flush("a"),
			write("a", "\n"+`{"body":"4","queue":0}`+"\n"+`{"body":"5"}`), flush("a"), release("a"),
		},
		want: map[string]string{"topics/t/at/all": "1\n2\n" + longLine + "\n4\n5\n"},
	},
	"duplicate keys": {
		steps: slices.Concat(set("unique-keys", "1h"), []step{
			open("a", "json/topics/t/append", syscall.O_WRONLY),
			write("a", keyedLines("1", "Aa", "2", "Aa", "3", "", "4", "Aa", "5", "BB", longLine, "", longLine, "", longLine, "", "6", "BB", longLine, "", "7", "")),
			write("a", keyedLines("8", "BB")), flush("a"), release("a"),
		}, drop("Aa", "9"), drop("b", "10")),
		want: map[string]string{"topics/t/at/all": "1\n3\n5\n" + strings.Repeat(longLine+"\n", 4) + "7\n10\n"},
	},
	"delays": {
		steps: []step{
			open("a", "topics/t/after/1h", syscall.O_WRONLY), write("a", "1\n2"), flush("a"), write("a", "2\n3"), flush("a"), release("a"),
			open("b", "json/topics/t/append", syscall.O_WRONLY),
			write("b", `{"body":"4"}`+"\n"+`{"body":"5","deliver_at":"2h"}`+"\n"+`{"body":"6"}`+"\n"+`{"body":"7","deliver_at":"2100-01-01"}`), flush("b"), release("b"),
			unlink(scheduledOfT, "1-"+layout.FileName(0)),
		},
		want: map[string]string{
			"topics/t/at/all": "4\n6\n", scheduledOfT + "/1-" + layout.FileName(1): "22", scheduledOfT + "/" + pendingName(0): "7",
			scheduledOfT: strings.Join([]string{"1-" + layout.FileName(1), "1-" + layout.FileName(2), "1-" + layout.FileName(3), pendingName(0)}, " "),
		},
	},
	"inbox": {
		steps: []step{
			mkdir("topics/t/inbox", "d"), create("a", "topics/t/inbox/d"), write("a", "sh"), flush("a"), write("a", longLine), write("a", "!"), flush("a"),
			create("b.tmp", "topics/t/inbox"), write("b.tmp", "held"), flush("b.tmp"), release("a"), release("b.tmp"),
			rename("topics/t/inbox", "b.tmp", "topics/t/inbox", "b"), unlink("topics/t/inbox", "d"),
		},
		want: map[string]string{"topics/t/at/all": "sh" + longLine + "!\nheld\n", "topics/t/inbox": ""},
	},
	"folders that move under open files": {
		steps: []step{
			mkdir("topics/t/inbox", "d"), create("a", "topics/t/inbox/d"), write("a", "a"), create("b", "topics/t/inbox/d"), write("b", "b"),
			rename("topics/t/inbox", "d", "topics/t/inbox", "e"), write("a", "1"),
			rename("json/topics/t/inbox", "e", "json/topics/t/inbox", "f"), write("a", "2"), flush("a"), release("a"),
			rename("topics/t/inbox/f", "b", "topics/t/inbox", "b"), unlink("topics/t/inbox", "f"), write("b", "1"), flush("b"), release("b"),
		},
		want: map[string]string{"topics/t/at/all": "a12\nb1\n", "topics/t/inbox": ""},
	},
	"resting files": {
		steps: slices.Concat(set("quiet", "1h"), drop("a", "1"), []step{
			open("a", inboxOfT+"/a", syscall.O_WRONLY), write("a", "2"), flush("a"), release("a"),
			open("a", inboxOfT+"/a", syscall.O_WRONLY|syscall.O_TRUNC), write("a", "3"), flush("a"), release("a"),
			open("a", inboxOfT+"/a", syscall.O_RDWR|syscall.O_NONBLOCK), // as Samba replaces a file
			setAttr(inboxOfT+"/a", "a", fuse.SetAttrInCommon{Valid: fuse.FATTR_SIZE | fuse.FATTR_FH}), write("a", "5"), flush("a"), release("a"),
			rename("groups/g/t/pending", pendingName(0)+"-a", inboxOfT, "b"), rename(inboxOfT, "b", inboxOfT, "a"),
		}, drop("sedAbC123", "4"), []step{unlink(inboxOfT, "sedAbC123")}, endRests),
		want: map[string]string{"topics/t/at/all": "12\n3\n5\n4\n12\n", inboxOfT: ""},
	},
	"links": {
		steps: slices.Concat(drop("a.tmp", "1"), []step{
			link(inboxOfT+"/a.tmp", inboxOfT, "a"), unlink(inboxOfT, "a.tmp"),
			create("b.writing", inboxOfT), write("b.writing", "2"), link(inboxOfT+"/b.writing", inboxOfT, "b"),
			write("b.writing", "3"), flush("b.writing"), release("b.writing"),
		}),
		want: map[string]string{"topics/t/at/all": "1\n23\n", inboxOfT: "b.writing", inboxOfT + "/b.writing": "23"},
	},
	"lingering names": {
		steps: slices.Concat(set("marker", ".done"), drop("a", "first"), drop("a.done", ""), drop("a", "second"), []step{
			setAttr(inboxOfT+"/a.done", "", fuse.SetAttrInCommon{Valid: fuse.FATTR_MTIME, Mtime: 1}),
		}, set("marker", "off"), []step{
			open("r", inboxOfT+"/a", syscall.O_RDWR), read("r", 3), refused(syscall.EPERM, writeAt("r", 6, "more", 0)), read("r", 3), release("r"),
		}),
		want: map[string]string{"topics/t/at/all": "first\nsecond\n", inboxOfT: ""},
		read: "second",
	},
	"files that are sized first": {
		steps: []step{
			create("a", inboxOfT), setAttr(inboxOfT+"/a", "a", fuse.SetAttrInCommon{Valid: fuse.FATTR_SIZE | fuse.FATTR_FH, Size: 4}), flush("a"),
			create("b", inboxOfT), setAttr(inboxOfT+"/b", "b", fuse.SetAttrInCommon{Valid: fuse.FATTR_SIZE | fuse.FATTR_FH, Size: 4}), flush("b"),
			writeAt("a", 0, "full", fuse.WRITE_CACHE), release("a"), writeAt("b", 0, "ha", fuse.WRITE_CACHE), release("b"),
		},
		want: map[string]string{"topics/t/at/all": "full\n", inboxOfT: "b"},
	},
	"outbox": {
		steps: []step{
			create("k", "topics/t/keys"), write("k", "1\n2\n3\n4\n5\n"), mkdir(outboxPath, "failed"), mkdir(outboxPath, "work"),
			create("k.lock", outboxPath), write("k.lock", "pid"), write("k.lock", " 7"), flush("k.lock"), release("k.lock"),
			unlink(outboxPath, "k"), rename(outboxPath, "k", outboxPath+"/work", "k"), rename(outboxPath, "k", "topics/u/inbox", "k"),
			rename(outboxPath+"/work", "k", outboxPath+"/failed", "k"), rename(outboxPath, "k.lock", outboxPath+"/work", "owner"),
		},
		want: map[string]string{
			outboxPath: "failed work k", outboxPath + "/k": "4", outboxPath + "/work": "owner", outboxPath + "/work/owner": "pid 7",
			"topics/u/at/all": "3\n", "topics/%DLQ%g/at/all": "2\n", "groups/g/t/lag": "2\n",
		},
	},
	"setting": {
		steps: []step{
			open("s", "topics/t/settings/hold", syscall.O_WRONLY|syscall.O_TRUNC), flush("s"), write("s", "*.a\n"), write("s", "*.b\n"), flush("s"), release("s"),
		},
		want: map[string]string{"topics/t/settings/hold": "*.a *.b\n"},
	},
	"rewind": {
		steps: []step{
			open("a", "topics/t/append", syscall.O_WRONLY), write("a", "0\n1\n"), open("f", "groups/g/t/follow", syscall.O_RDONLY), read("f", 2),
			open("o", "groups/g/t/offset", syscall.O_WRONLY), write("o", "start\n"), flush("o"), release("o"), read("f", 2), read("f", 2),
		},
		read: "0\n0\n1\n",
	},
	"group": {
		steps: []step{
			open("a", "topics/t/append", syscall.O_WRONLY), write("a", "0\n1\n2\nthree\nfour\n5\n"),
			rename("groups/g/t/pending", pendingName(0), "groups/g/t/claimed", "x"), unlink("groups/g/t/pending", pendingName(1)),
			rename("groups/g/t/pending", pendingName(2), "topics/u/inbox", "forwarded"),
			open("f", "groups/g/t/follow", syscall.O_RDONLY), read("f", 3), read("f", 3), read("f", 5), read("f", 1), release("f"),
			rename("groups/g/t/claimed", "x", "groups/g/t/claimed", "y"), unlink("groups/g/t/claimed", "y"),
		},
		want: map[string]string{"topics/u/at/all": "2\n", "groups/g/t/pending": pendingName(5), "groups/g/t/claimed": "", "groups/g/t/lag": "1\n"},
		read: "three\nfour\n5",
	},
}

var (
	longLine  = strings.Repeat("0123456789", 4000)       // too long to stay in memory
	manyLines = strings.Repeat(longLine[:999]+"\n", 200) // more than a segment
)

// copyState copies the handover's files as they are at this moment.
func copyState(t *testing.T, from [2]int) [2]int {
	to := newStateFiles(t)
	for i := range from {
		var st unix.Stat_t
		must(t, unix.Fstat(from[i], &st))
		must(t, unix.Ftruncate(to[i], 0))
		_, err := unix.Sendfile(to[i], from[i], new(int64), int(st.Size))
		must(t, err)
	}
	return to
}

func TestACancelThatComesAgainDoesNotPassForADelivery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, state, name := memfs.New(), newStateFiles(t), "0-"+layout.FileName(0)
		k := &kernel{worker: startWorker(t, "/store", engine.Options{FS: disk, Manual: true}, state), handles: map[string]uint64{}}
		k.mkdir("topics", "t")
		for i, s := range []step{open("a", "topics/t/after/@"+fmt.Sprint(time.Now().Unix()+60), syscall.O_WRONLY), write("a", "due\n"), release("a")} {
			k.unique = uint64(2 * (i + 1))
			s.do(k)
		}
		k.walk(scheduledOfT + "/" + name)
		k.suspend()
		time.Sleep(time.Hour)
		k.unique += 2
		k.worker = startWorker(t, "/store", engine.Options{FS: disk, Manual: true}, state, request{k.unique, 0})
		defer k.suspend()
		synctest.Wait()
		if status, got := unlink(scheduledOfT, name).do(k), k.look(k.walk("topics/t/at/all").Node); status != fuse.ENOENT || got != "due\n" {
			t.Errorf("rm gives %v, and the topic has %q", status, got)
		}
	})
}

// The worker is killed before each call to the disk, and before each answer. Its successor gets the same request again.
func TestARequestTakesEffectOnceWhereverTheWorkerDies(t *testing.T) {
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { // whose clock stands still, so nothing runs in the background
				start := func(disk *memfs.FS, state [2]int, unanswered ...request) worker {
					return startWorker(t, "/store", engine.Options{FS: disk, Manual: true, Configure: func(s *engine.Settings) {
						s.SegmentSize, s.QueueFileSize, s.IndexSlots, s.IndexEntries = 128<<10, 20_000, 64, 1024
					}}, state, unanswered...)
				}
				play := func(k *kernel, i int, killed string) {
					k.unique = uint64(2 * (i + 1))
					if status := story.steps[i].do(k); !status.Ok() {
						t.Fatalf("%s: %s gives %v: %s", killed, story.steps[i].name, status, k.services.Monitor.Errors.Text(rights.Access{}))
					}
				}
				disk, state := memfs.New(), newStateFiles(t)
				first := &kernel{worker: start(disk, state), handles: map[string]uint64{}}
				defer first.suspend()
				first.mkdir("topics", "t")
				first.mkdir("topics", "u")
				first.mkdir("groups", "g")
				first.mkdir("groups/g", "t")

				for i, current := range story.steps {
					before := kernel{handles: maps.Clone(first.handles), read: first.read}
					kill := func(when string) {
						k, killed := before, fmt.Sprintf("killed in %q before %s", current.name, when)
						k.handles = maps.Clone(k.handles)
						k.worker = start(disk.Kill(), copyState(t, state), request{first.unique, k.handles[current.releases]})
						defer k.suspend()
						for j := i; j < len(story.steps); j++ {
							play(&k, j, killed)
						}
						for path, want := range story.want {
							if got := k.look(k.walk(path).Node); got != want {
								t.Fatalf("%s: %s has %d bytes, %.40q, and not %d", killed, path, len(got), got, len(want))
							}
						}
						if k.read != story.read {
							t.Fatalf("%s: %q was read", killed, k.read)
						}
					}
					disk.SetFault(func(op memfs.Op) error {
						if op.Mutates() {
							kill(fmt.Sprint(op.Kind, " of ", op.Path))
						}
						return nil
					})
					play(first, i, "not killed")
					synctest.Wait()
					disk.SetFault(nil)
					kill("the answer")
				}
			})
		})
	}
}
