package tree

import (
	"context"

	"mqfs/fusefs/internal/monitor"
)

// reportRows describes the texts that say what a mount is and how it is doing.
func reportRows(m *monitor.Monitor, readme []byte) table {
	return table{
		"README": {
			mode: modeFile, steady: true, cache: cacheFixed,
			stat: func(_ context.Context, _ Caller, _ *Node, a Attr) Attr {
				a.Size = int64(len(readme))
				return a
			},
			read: func(context.Context, *Node) (Content, error) { return text{bytes: readme}, nil },
		},
		"status": snapshot(row{}, func(ctx context.Context, n *Node) ([]byte, error) { return m.Status(ctx, n.viewer()), nil }),
		"errors": snapshot(row{}, func(_ context.Context, n *Node) ([]byte, error) { return m.Errors.Text(n.viewer()), nil }),
		// node_exporter publishes the age of its file, and the usual alerts take an old one for a dead producer.
		monitor.MetricsName: snapshot(row{alwaysNew: true}, func(ctx context.Context, n *Node) ([]byte, error) { return m.Metrics(ctx, n.viewer()), nil }),
		"topic/status": snapshot(row{remove: ignore}, func(ctx context.Context, n *Node) ([]byte, error) {
			return m.TopicStatus(ctx, n.Queue.Topic)
		}),
	}
}
