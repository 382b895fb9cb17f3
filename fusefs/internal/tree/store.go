package tree

import (
	"context"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/monitor"
	"mqfs/fusefs/internal/view"
	"mqfs/layout"
)

// storeFiles is the area of the store's own files, which read as tables.
type storeFiles struct {
	backend backend.Reader
	files   backend.Files
	deleter *deleter
}

func (a storeFiles) rows() table {
	dirs := topicDirs{a.backend}
	rows := table{
		"consumequeue":       {mode: modeDir, steady: true, cache: cacheFixed, hint: hintWrite, each: "consumequeue/topic", list: dirs.listTopics, lookup: dirs.lookupTopic},
		"consumequeue/topic": {mode: modeDir, hint: hintWrite, each: "consumequeue/queue", list: dirs.listQueues, lookup: dirs.lookupQueue},
		"checkpoint":         snapshot(row{}, func(ctx context.Context, _ *Node) ([]byte, error) { return monitor.Checkpoint(ctx, a.files) }),
	}
	a.addDir(rows, "commitlog", backend.LogFile, cacheFixed)
	a.addDir(rows, "consumequeue/queue", backend.QueueFile, 0)
	a.addDir(rows, "index", backend.IndexFile, cacheFixed)
	rows["index/file"].remove = nil // it goes with the segments that it points into
	return rows
}

// generation makes a queue's file a new one whenever its rows may have moved.
func (a storeFiles) generation(ctx context.Context, dir backend.Dir, f backend.FileInfo) int64 {
	if dir.Kind != backend.QueueFile {
		return 0
	}
	info, _ := a.backend.Queue(ctx, dir.Queue) // if it has gone, so has the file
	return max(int64(info.First)-f.From, 0) + info.Repairs + view.Missing(a.backend, info, layout.QueueOffset(f.From), layout.QueueOffset(f.To))
}

// addDir adds the rows of a directory and of the files in it.
func (a storeFiles) addDir(rows table, kind Kind, files backend.FileKind, cache time.Duration) {
	dirOf := func(n *Node) backend.Dir { return backend.Dir{Kind: files, Queue: n.Queue} }
	rows[kind] = &row{
		mode: modeDir, cache: cache, hint: hintWrite, each: kind + "/file",
		list: func(ctx context.Context, dir *Node) (children []Child, err error) {
			found, err := a.files.Files(ctx, dirOf(dir))
			for _, f := range found {
				n := dir.child(dir.row.each, f.Name)
				n.Generation = a.generation(ctx, dirOf(dir), f)
				children = append(children, Child{Name: f.Name, kind: n.Kind, ino: n.Inode()})
			}
			return children, err
		},
		lookup: func(ctx context.Context, dir, n *Node) error {
			f, err := a.files.File(ctx, dirOf(dir), n.Name)
			n.From, n.To, n.ModTime = f.From, f.To, f.ModTime.UTC()
			n.Generation = a.generation(ctx, dirOf(dir), f)
			return err
		},
	}
	rows[kind+"/file"] = &row{
		mode: modeFile, exclusive: true, unsized: files != backend.QueueFile, hint: hintWrite,
		selects: func(n *Node) (view.Selection, view.Rendering, error) {
			return view.StoreFile(n.screen(a.backend), dirOf(n), backend.FileInfo{Name: n.Name, From: n.From, To: n.To}), view.Rows(files), nil
		},
		remove: func(ctx context.Context, _ Caller, n *Node) error {
			return a.deleter.delete(func() error { return a.files.RemoveFile(ctx, dirOf(n), n.Name) })
		},
	}
}
