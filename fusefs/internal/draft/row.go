package draft

import (
	"bytes"
	"strconv"

	"mqfs/backend"
	"mqfs/fusefs/internal/producer"
	"mqfs/layout"
)

// row is a saved draft, or a folder of an inbox, as the journal holds it. docs/format.md describes the fields.
// What a user typed is kept as bytes, since it need not be UTF-8.
type row struct {
	Order int64  `json:"order"` // of saving
	Path  []byte `json:"path"`

	Topic    string        `json:"topic"`
	Broker   string        `json:"broker,omitempty"`
	Queue    int32         `json:"queue"`
	Epoch    backend.Epoch `json:"epoch"`
	Metadata []byte        `json:"properties,omitempty"` // see encodeMetadata

	From    layout.QueueOffset `json:"from"`
	Follows bool               `json:"follows,omitempty"`

	Size int64  `json:"size"`
	CRC  uint32 `json:"crc"`
	Data []byte `json:"data,omitempty"` // the bytes, unless they are in File
	File string `json:"file,omitempty"`

	Location *Location `json:"place,omitempty"`
	Marker   uint64    `json:"marker,omitempty"`
}

// Location puts a held or resting file, or a folder, back in its inbox. It refers to the
// parent by serial number, so that renaming a folder changes only one row.
type Location struct {
	Serial uint64 `json:"serial"`
	Parent uint64 `json:"parent,omitempty"` // 0 for the inbox of the row's topic, or of its queue if Pinned
	Pinned bool   `json:"pinned,omitempty"`
	Name   []byte `json:"name"`
	Folder bool   `json:"folder,omitempty"`
	Holds  Holds  `json:"holds"`
	Attr   Attr   `json:"attr"`
	Since  int64  `json:"since,omitempty"` // when a file began to wait, in Unix milliseconds
	Ino    uint64 `json:"ino,omitempty"`   // if that is not its Serial
	Link   uint64 `json:"link,omitempty"`  // the Serial of the file that it is a hard link to
}

// Holds are the reasons why a file stays in its inbox. They are decided when it gets its name and
// saved with it, so that a start with other options does not publish half an upload.
type Holds struct {
	ByName   bool `json:"by_name,omitempty"`  // a folder passes this on to all below it
	Unpaired bool `json:"unpaired,omitempty"` // a file that lacks its marker, or a marker that lacks its file
	// Unfinished is for a file whose writer may have left parts of it unwritten.
	// A row has it together with ByName, so that a release which does not know it holds the file too.
	Unfinished bool `json:"unfinished,omitempty"`
	// Temporary only delays a file. Random says that its name is one that a program has made up. A folder passes both on.
	Temporary bool `json:"temporary,omitempty"`
	Random    bool `json:"random,omitempty"`
}

// Attr is what chmod, chown and utimes set. None of it reaches the message.
type Attr struct {
	Mode    uint32 `json:"mode"`
	UID     uint32 `json:"uid"`
	GID     uint32 `json:"gid"`
	Seconds int64  `json:"seconds"` // of the modification time
	Nanos   uint32 `json:"nanos"`
}

// newRow returns the next row in order of saving, with its destination filled in.
func (s *Store) newRow(to *producer.Destination) row {
	return row{
		Order: s.lastOrder.Add(1), Path: []byte(to.Path), Metadata: encodeMetadata(to.Metadata),
		Topic: to.Queue.Topic, Broker: to.Queue.Broker, Queue: to.Queue.ID, Epoch: to.Epoch,
	}
}

// destinationOf is the inverse of newRow.
func (s *Store) destinationOf(r row) producer.Destination {
	to := producer.Destination{Path: string(r.Path), Queue: r.queue(), Epoch: r.Epoch}
	s.config.Producer.SetMetadata(&to, decodeMetadata(r.Metadata))
	return to
}

// draftOf returns the draft that a row holds. Its bytes are checked when they are loaded.
func (s *Store) draftOf(id string, r row) *Draft {
	if r.File == "" || r.Size < 0 {
		r.Size = int64(len(r.Data)) // the checksum judges the bytes, so a wrong size need not be believed
	}
	return &Draft{ // a write must not reach the journal's copy of the row, which SaveAttr writes again
		storage: s.storage, size: r.Size, memory: bytes.Clone(r.Data), file: r.File, frozen: r.Size, crc: r.CRC, summed: r.Size,
		rowState: r.state(id, written),
	}
}

func (r row) queue() backend.Queue {
	return backend.Queue{Topic: r.Topic, Broker: r.Broker, ID: r.Queue}
}

func (r row) state(id string, level saveLevel) rowState {
	return rowState{id: id, level: level, queue: r.queue(), from: r.From, follows: r.Follows, Location: r.Location, Marker: r.Marker}
}

// bornName is the name under which a row keeps a time of birth, ahead of the properties.
// No JSON line can give a property this name, as it is not UTF-8.
const bornName = "\xffborn"

func encodeMetadata(m producer.Metadata) []byte {
	if m.Born == 0 {
		return m.Properties
	}
	return append(layout.Properties(nil).With(bornName, strconv.FormatInt(m.Born, 10)), m.Properties...)
}

func decodeMetadata(encoded []byte) producer.Metadata {
	pair, ok := bytes.CutPrefix(encoded, []byte(bornName+"\x01"))
	if !ok {
		return producer.Metadata{Properties: encoded}
	}
	value, properties, _ := bytes.Cut(pair, []byte{0x02})
	born, _ := strconv.ParseInt(string(value), 10, 64) // encodeMetadata wrote it
	return producer.Metadata{Properties: properties, Born: born}
}
