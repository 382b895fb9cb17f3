package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// A nullMount is the directory of a file system that does nothing, which is the most that FUSE allows.
// Every name in it is a file, which discards what is written and reads as lines of dots.
type nullMount string

// sink is a file to write to.
func (m nullMount) sink() string { return m.source(0) }

// source is a file of the given size. A dot and any text may be added, for a name that is yet to be looked up.
func (m nullMount) source(size int64) string {
	return filepath.Join(string(m), strconv.FormatInt(size, 10))
}

// mountNull serves the null file system from a process of its own, as mqfs is served.
func (b *bench) mountNull() (nullMount, error) {
	dir, err := b.mountPoint()
	if err != nil {
		return "", err
	}
	_, err = b.start(inRole("nullfs", dir), "mounted")
	return nullMount(dir), err
}

func init() { roles["nullfs"] = serveNull }

const (
	nullRequest = 1 << 20
	nullLine    = 101
	firstFileID = fuse.FUSE_ROOT_ID + 1 // a file's node ID is this plus its size, so no table is needed
)

func serveNull(args []string) error {
	line := append(bytes.Repeat([]byte{'.'}, nullLine-1), '\n')
	fs := &nullFS{fuse.NewDefaultRawFileSystem(), bytes.Repeat(line, nullRequest/nullLine+2)}
	server, err := fuse.NewServer(fs, args[0], &fuse.MountOptions{
		Name:              "nullfs",
		DirectMount:       true,
		MaxWrite:          nullRequest,
		MaxBackground:     1024,
		DisableSplice:     true,
		DisableXAttrs:     true,
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC,
	})
	if err != nil {
		return err
	}
	fmt.Println("mounted")
	server.Serve()
	return nil
}

type nullFS struct {
	fuse.RawFileSystem
	pattern []byte
}

func nullAttr(id uint64) fuse.Attr {
	attr := fuse.Attr{Ino: id, Mode: fuse.S_IFDIR | 0o700, Nlink: 1}
	attr.Owner = fuse.Owner{Uid: uint32(os.Getuid()), Gid: uint32(os.Getgid())}
	if id >= firstFileID {
		attr.Mode, attr.Size = fuse.S_IFREG|0o600, id-firstFileID
	}
	return attr
}

func (*nullFS) Lookup(_ <-chan struct{}, _ *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	digits, _, _ := strings.Cut(name, ".")
	size, _ := strconv.ParseUint(digits, 10, 62) // any other name is an empty file
	out.NodeId = firstFileID + size
	out.Attr = nullAttr(out.NodeId)
	out.SetEntryTimeout(time.Hour)
	out.SetAttrTimeout(time.Hour)
	return fuse.OK
}

func (*nullFS) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	out.Attr = nullAttr(in.NodeId)
	out.SetTimeout(time.Hour)
	return fuse.OK
}

func (*nullFS) Open(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.OpenFlags = fuse.FOPEN_DIRECT_IO
	return fuse.OK
}

func (fs *nullFS) Read(_ <-chan struct{}, in *fuse.ReadIn, _ []byte) (fuse.ReadResult, fuse.Status) {
	size := in.NodeId - firstFileID
	n := min(uint64(in.Size), size-min(size, in.Offset))
	return fuse.ReadResultData(fs.pattern[in.Offset%nullLine:][:n]), fuse.OK
}

func (*nullFS) Write(_ <-chan struct{}, _ *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	return uint32(len(data)), fuse.OK
}

// Flush tells the kernel not to ask again.
func (*nullFS) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }
