package ingest

import (
	"fmt"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/engine"
	. "mqfs/fusefs/internal/ingest/ingesttest"
	"mqfs/fusefs/internal/producer"
)

// An operation is 1,000 lines with new keys.
func BenchmarkKeyedLines(b *testing.B) {
	for _, window := range []time.Duration{0, time.Hour} {
		b.Run(fmt.Sprint("unique-keys=", window), func(b *testing.B) {
			ctx := b.Context()
			store, err := engine.Open(b.TempDir(), engine.Options{})
			Must(b, err)
			defer func() { Must(b, store.Close()) }()
			can := store.Capabilities()
			Must(b, store.EnsureTopic(ctx, "t", 1))
			Must(b, can.Deleter.SetPolicy(ctx, "t", 0, func(p *backend.Policy) { p.UniqueKeys = window }))
			s, err := Open(ctx, store, Options{Dir: can.State.Dir, FS: can.State.FS})
			Must(b, err)
			defer func() { Must(b, s.Close()) }()
			w, err := s.Lines.OpenJSON(ctx, producer.Target{Topic: "t"})
			Must(b, err)
			var text []byte
			for n := 0; b.Loop(); text = text[:0] {
				for range 1000 {
					text, n = fmt.Appendf(text, `{"body":"%0100d","keys":["key-%[1]d"]}`+"\n", n), n+1
				}
				Must(b, w.Write(ctx, text))
			}
			Must(b, w.Release(ctx))
		})
	}
}
