package backend

import "mqfs/layout"

// AddUnpacked appends those messages of a batch record whose queue offsets lie in [from, to).
// The record's memory must last as long as the items do. After an error nothing has been added.
func (b *Batch) AddUnpacked(holder layout.Record, from, to layout.QueueOffset) error {
	messages, err := holder.Inner()
	for n, m := range messages {
		if offset := holder.QueueOffset() + layout.QueueOffset(n); offset < from || offset >= to {
			continue
		}
		start := len(b.data)
		b.data = holder.AppendInner(b.data, n, m)
		r, _ := layout.ParseRecord(b.data[start:]) // it has just been encoded
		b.Items = append(b.Items, Item{Record: r, Code: layout.TagCode(m.Properties.Tag()), Holder: &holder})
	}
	return err
}
