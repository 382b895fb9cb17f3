package fusefs

// Even with direct I/O, sendfile and splice go through the page cache and stop at
// the size that the kernel holds for the inode. Python's shutil and BusyBox's cat
// would so copy nothing from a file of unknown size, and report success. While such
// a file is open, the kernel's size is therefore kept out of reach, until a short
// read corrects it. Programs are not told that size: stat reports our answer, and a seek
// from the end replaces it first.
const outOfReach = 1 << 60

// stretch raises the kernel's size for a node, by caching a byte that far out.
func (fs *fileSystem) stretch(n *node) {
	n.stretched.Store(fs.kernel.InodeNotifyStoreCache(n.id, outOfReach, []byte{0}).Ok())
}

// keepStretched stops an answer of size 0 to an fstat from undoing stretch. The
// kernel passes on, but does not keep, attributes that were invalidated in flight.
func (fs *fileSystem) keepStretched(n *node) {
	if n.stretched.Load() {
		_ = fs.kernel.InodeNotify(n.id, -1, 0) // fails only if the inode has gone
	}
}
