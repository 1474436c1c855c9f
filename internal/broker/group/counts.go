package group

// Counts returns how many connections produce, and how many each consumer group has.
func (m *Members) Counts() (producers int, consumers map[string]int) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	producing, consumers := map[*Client]struct{}{}, map[string]int{}
	for k, members := range m.groups {
		if k.role == Consumer {
			consumers[k.name] = len(members)
			continue
		}
		for c := range members {
			producing[c] = struct{}{}
		}
	}
	return len(producing), consumers
}
