package view

import (
	"encoding/base64"
	"unicode/utf8"

	"mqfs/backend"
	"mqfs/backend/render"
)

// JSON gives each message as one object on a line.
var JSON = func() Rendering {
	r := JSONWith("")
	r.form = render.JSON
	return r
}()

// JSONWith is JSON with more fields before the body. Each starts with its comma.
func JSONWith(fields string) Rendering {
	more := moreFields(fields)
	return Rendering{render: more.appendJSON, frame: more.frame, sizeFromBodyStart: more.sizeFromBodyStart}
}

type moreFields string

func (more moreFields) appendFields(dst []byte, item *backend.Item, size int) []byte {
	return append(render.JSONFields(dst, item.Record, size), more...)
}

func (more moreFields) appendJSON(dst []byte, item *backend.Item) ([]byte, error) {
	body, err := inflatedBody(item)
	if err != nil {
		return dst, err
	}
	dst = more.appendFields(dst, item, int(item.LogSize()))
	if utf8.Valid(body) {
		dst = render.JSONString(append(dst, `,"body":`...), body)
	} else {
		dst = append(base64.StdEncoding.AppendEncode(append(dst, render.JSONBinary...), body), '"')
	}
	return append(dst, "}\n"...), nil
}

func (more moreFields) frame(item *backend.Item) frame {
	fields, suffix := more.appendFields(nil, item, int(item.Size())), []byte(render.JSONEnd)
	if !utf8.Valid(item.StoredBody()) {
		return frame{prefix: append(fields, render.JSONBinary...), suffix: suffix, encode: base64.StdEncoding.AppendEncode}
	}
	return frame{prefix: append(fields, render.JSONText...), suffix: suffix, wholeRunes: true, encode: func(dst, chunk []byte) []byte {
		quoted := render.JSONString(dst, chunk)
		return append(quoted[:len(dst)], quoted[len(dst)+1:len(quoted)-1]...) // without its quotes
	}}
}

// sizeFromBodyStart knows the size of a binary body, as base64 depends only on its length.
func (more moreFields) sizeFromBodyStart(item *backend.Item, bodyStart []byte, bodySize int) (size int64, known bool) {
	for cut := range utf8.UTFMax { // bodyStart may end within a character
		if utf8.Valid(bodyStart[:max(len(bodyStart)-cut, 0)]) {
			return 0, false
		}
	}
	fields := more.appendFields(nil, item, int(item.Size())+bodySize)
	return int64(len(fields) + len(render.JSONBinary+render.JSONEnd) + base64.StdEncoding.EncodedLen(bodySize)), true
}
