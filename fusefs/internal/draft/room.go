package draft

import "mqfs/internal/vfs"

// withRoom makes a call, and makes it again while that finds the disk full and the back end can free some of it.
// The caller must hold nothing that Settle waits for.
func withRoom(makeRoom func() bool, call func() error) error {
	// A try follows even the last makeRoom, as the back end may have made room meanwhile.
	for hopeful := makeRoom != nil; ; hopeful = makeRoom() {
		if err := call(); !vfs.IsFull(err) || !hopeful {
			return err
		}
	}
}

// patientFS is a disk on which making and writing a file go by withRoom.
type patientFS struct {
	vfs.FS
	makeRoom func() bool
}

func (d patientFS) Open(path string, mode vfs.Mode) (f vfs.File, err error) {
	if err := withRoom(d.makeRoom, func() error { f, err = d.FS.Open(path, mode); return err }); err != nil {
		return nil, err
	}
	return patientFile{f, d.makeRoom}, nil
}

type patientFile struct {
	vfs.File
	makeRoom func() bool
}

func (f patientFile) WriteAt(data []byte, offset int64) (n int, err error) {
	err = withRoom(f.makeRoom, func() error {
		written, err := f.File.WriteAt(data, offset)
		n = max(n, written)
		return err
	})
	return n, err
}
