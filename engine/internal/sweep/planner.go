package sweep

import (
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// A batch ends after reading or freeing this much, since checkpoints and deletions wait for it.
const (
	maxRead  = 16 << 20
	maxFreed = 256 << 20
	// Each hole locks its segment against appends, on some disks for a trip to the device, and rests come only between batches.
	maxHoles = 128
	// maxLookBack is how many records before a range are read to find the padding that leads up to it.
	maxLookBack = 2048
)

// planner reads the log, and makes one batch's plan.
type planner struct {
	files    *storedir.Files
	fates    fates
	solid    ranges
	limit    layout.LogOffset // nothing from here on is touched
	maxItems int              // stretches and placeholders

	plan         plan
	scanner      *commitlog.Scanner
	items, holes int
	read, freed  layout.LogOffset

	// The run is the dead records and old padding that lead up to the scanner. Not all of it need be written again.
	inRun   bool
	runFrom layout.LogOffset
	open    stretch // the part that does; To is 0 until the run has a dead record
	merges  bool    // the stretch ends with a dead record, and takes in the padding after that
}

func newPlanner(files *storedir.Files, table *queuetable.Table, limit layout.LogOffset, maxItems int) *planner {
	return &planner{files: files, fates: fates{table, map[string]*topicCopy{}}, limit: limit, maxItems: maxItems, scanner: files.Log.Scan(0)}
}

func (p *planner) full() bool {
	return p.items >= p.maxItems || p.holes >= maxHoles || p.read >= maxRead || p.freed >= maxFreed
}

// addRanges plans as much of the ranges as makes a batch, and returns the offset before which nothing is left to do.
// After an error, both hold for what lies before it.
func (p *planner) addRanges(pending ranges) (done layout.LogOffset, err error) {
	for _, r := range pending {
		if err != nil || r.From >= p.limit || p.full() {
			break
		}
		err = p.addRange(r)
	}
	p.endRun(false)
	return p.scanner.At, err
}

// addRange starts with the padding before the range, and goes on through that after it, so that they share their ends.
func (p *planner) addRange(r catalog.Range) error {
	s := p.scanner
	if from := p.files.Freed.Start(r.From); from > s.At {
		p.endRun(false)
		if from-s.At > nearby { // a new scanner reads less ahead
			p.scanner = p.files.Log.Scan(from)
			s = p.scanner
		}
		s.At = from
	}
	s.Sparse = true
	for n := 0; s.At < p.limit && (s.At < r.To || p.inRun) && (s.At <= r.From || !p.full()); n++ {
		if n == maxLookBack && s.At < r.From {
			p.endRun(false)
			s.At = r.From
		}
		at := s.At
		record, err := s.Step()
		p.read += layout.LogOffset(max(int(record.Size()), layout.MinPadding))
		switch {
		case commitlog.IsFault(err): // damage is left for a repair to find
			p.endRun(false)
			s.CheckPadding = true // what it finds next may lie in a body
			if err = s.Skip(max(min(r.To, p.limit), at)); s.At == at {
				return err
			}
		case err != nil && at < r.From: // looking back is not worth failing for
			p.endRun(false)
			s.At, err = r.From, nil
		case err == nil && record.Size() > 0:
			p.addRecord(record)
		case err == nil && s.At == p.files.Log.SegmentEnd(at):
			p.endRun(true)
		case err == nil:
			p.addPadding(at, s.At)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) join(at layout.LogOffset) {
	if !p.inRun {
		p.inRun, p.runFrom, p.open = true, at, stretch{From: at}
	}
}

func (p *planner) addPadding(at, end layout.LogOffset) {
	switch p.join(at); {
	case p.merges:
		p.open.To, p.merges = end, false
	case p.open.To == 0 && end-at >= maxPadding:
		p.open.From = end
	}
}

func (p *planner) addRecord(r layout.Record) {
	at, fate := r.LogOffset(), p.fates.of(r)
	switch {
	case fate == keep:
		p.endRun(false)
		return
	case string(r.Topic()) == layout.PaddingTopic:
		p.addPadding(at, p.scanner.At)
		return
	case fate == replace:
		p.join(at)
		p.open.Placeholders = append(p.open.Placeholders, placeholderFor(r))
		p.items++
	default:
		p.join(at)
		for len(p.solid) > 0 && p.solid[0].To <= at {
			p.solid = p.solid[1:]
		}
		if len(p.solid) > 0 && p.solid[0].From <= at && p.startsRecord(p.solid[0].To) {
			p.scanner.At = min(p.solid[0].To, p.limit)
		}
	}
	if p.open.To == 0 {
		p.open.Stored = r.Stored()
		p.items++
	}
	p.open.To, p.merges = p.scanner.At, true
	p.freed, p.open.dead = p.freed+p.scanner.At-at, p.open.dead+int64(p.scanner.At-at)
}

func (p *planner) startsRecord(at layout.LogOffset) bool {
	header := make([]byte, layout.RecordOverhead)
	err := p.files.Log.Probe(header, at)
	claimed, _ := layout.ClaimedOffset(header)
	return err == nil && claimed == at
}

// endRun adds the run's stretch to the plan. One that reaches the segment's blank needs no padding at all.
func (p *planner) endRun(atBlank bool) {
	if p.inRun && p.open.To > 0 {
		if atBlank && len(p.open.Placeholders) == 0 {
			p.open.From, p.open.To = p.runFrom, p.files.Log.SegmentEnd(p.runFrom)
		}
		if p.plan = append(p.plan, p.open); p.open.To-p.open.From >= minHole {
			p.holes++
		}
	}
	p.inRun, p.merges = false, false
}

// addAlone plans one record out of turn. It leaves a placeholder if its queue is there, as earlier messages may not be swept yet.
func (p *planner) addAlone(e layout.Entry) error {
	r, err := p.files.Log.Scan(e.LogOffset).Step()
	if commitlog.IsFault(err) || err == nil && (r.Size() == 0 || r.Placeholder() || p.fates.of(r) == keep) {
		return nil // it has been swept
	} else if err != nil {
		return err
	}
	s := stretch{From: e.LogOffset, To: r.Entry().End(), Stored: r.Stored()}
	if t := p.fates.topic(r.Topic()); t.live != nil && r.LogOffset() >= t.since {
		s.Placeholders = []placeholder{placeholderFor(r)}
	}
	p.plan, p.items = append(p.plan, s), p.items+2
	return nil
}
