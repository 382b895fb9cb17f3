package view

import (
	"testing"

	"mqfs/backend"
	"mqfs/layout"
)

func TestMessagesOfBatchesAndLightQueuesMeasureAsTheyRender(t *testing.T) {
	record := func(size int) layout.Record {
		r, _ := layout.ParseRecord(layout.AppendRecord(nil, layout.Header{QueueOffset: 12345}, "a", nil, make([]byte, size)))
		return r
	}
	for _, item := range []backend.Item{{Record: record(5), Holder: new(record(2000))}, {Record: record(5), Shift: -12345}} {
		for _, r := range []Rendering{JSON, Rows(backend.QueueFile)} {
			text, _ := r.render(nil, &item)
			if size, err := new(measurer).size(r, &item); err != nil || size != int64(len(text)) {
				t.Errorf("%s measures %d, %v", text, size, err)
			}
		}
	}
}
