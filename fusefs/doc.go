// Package fusefs serves a back end as a tree of files, through FUSE.
//
// The tree is a table of rows (tree.go). A row says what one kind of name can
// do, and a node is a row at a path, with the topic and queue that the path
// implies. The handlers (names.go, attrs.go, files.go, listing.go) know the
// protocol and nothing of any particular row.
//
// The kernel runs the writes and fsyncs of one inode one at a time, and asks for
// an open file's size without saying which open it means. So most files are
// exclusive: each open gets a kernel inode of its own, while st_ino stays the
// same. Locks are therefore kept here, by st_ino, rather than in the kernel.
// The exception is an append that a loop keeps reopening (turnover.go).
//
// No mutex in this package is held while another is taken or the back end is
// called, except the gate that every request holds for reading.
//
// A process should not use a mount that it serves: a fork or a page fault can
// leave it waiting for itself.
package fusefs
