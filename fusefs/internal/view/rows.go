package view

import (
	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/internal/escape"
)

// Rows gives the entries of one of a store's own files as tab-separated rows, under a line that names the columns.
func Rows(kind backend.FileKind) Rendering {
	switch kind {
	case backend.QueueFile:
		r := bodyRows("#offset\tcommitlog_offset\tsize\ttag_hash\tstored\ttag\tkeys\tbody\n", queueCells)
		r.form = render.Rows
		return r
	case backend.IndexFile:
		return Rendering{header: "#key_hash\tcommitlog_offset\tstored\ttopic\tkeys\n", render: appendIndexRow}
	default:
		return bodyRows("#commitlog_offset\tsize\ttopic\tqueue\toffset\tstored\ttag\tkeys\tbody\n", logCells)
	}
}

// bodyRows returns a rendering whose rows have some cells and then the body.
func bodyRows(header string, cells func(dst []byte, item *backend.Item) []byte) Rendering {
	return Rendering{
		header: header,
		render: func(dst []byte, item *backend.Item) ([]byte, error) { return bodyCell(cells(dst, item), item), nil },
		frame: func(item *backend.Item) frame {
			return frame{prefix: cells(nil, item), suffix: []byte("\n"), encode: escape.Append, wholeRunes: true}
		},
	}
}

func queueCells(dst []byte, item *backend.Item) []byte {
	return render.QueueCells(dst, item.Record, item.QueueOffset(), item.LogSize(), item.Code)
}

func logCells(dst []byte, item *backend.Item) []byte {
	return render.LogCells(dst, item.Record, item.LogSize())
}

func appendIndexRow(dst []byte, item *backend.Item) ([]byte, error) {
	return render.IndexRow(dst, item.Record, item.Code), nil
}

// bodyCell appends the body and ends the row.
func bodyCell(dst []byte, item *backend.Item) []byte {
	body, err := inflatedBody(item)
	if err != nil { // rows are for inspecting a store, so show the stored bytes
		body = item.StoredBody()
	}
	return append(escape.Append(dst, body), '\n')
}
