package fusefs

import (
	"log/slog"

	"mqfs/fusefs/internal/rights"
)

// loadRights needs the owner. A private mount has them too, as a topic that it makes must not inherit an earlier one's.
func (s *services) loadRights(log *slog.Logger) {
	can := s.Backend.Capabilities()
	s.Rights = rights.Load(rights.Config{State: can.State, ReadOnly: s.Backend.ReadOnly() != nil, Group: s.Owner.GID, Upgrade: can.Upgrade})
	if can.Upgrade != nil && s.Rights.InUse() { // the version is lost with a store's catalog
		if err := can.Upgrade(); err != nil {
			log.Warn("an older mqfs could mount this store and ignore its rights", "cause", err)
		}
	}
	if !s.Owner.Shared {
		return
	}
	s.Monitor.Rights = s.Rights
	if err := s.Rights.Err(); err != nil {
		log.Error("every topic is closed to the members", "cause", err, "remedy", rights.RemedyUnreadable)
	}
}
