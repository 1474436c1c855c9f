package selector

import "bytes"

type operator uint8

const (
	opLiteral operator = iota
	opProperty
	opBareProperty // a property where a condition belongs: false, or null if missing
	opMinus
	opNot
	opAnd
	opOr
	opIsNull
	opEqual
	opLess
	opLessOrEqual
	opGreater
	opGreaterOrEqual
	opBetween
	opIn
	opContains
	opStartsWith
	opEndsWith
)

// A node is an operator with its operands. It is not an interface, because a call
// through one would move each message's properties to the heap.
type node struct {
	op       operator
	operands []*node
	literal  value
	slot     int             // of a property
	members  map[string]bool // of IN
	pattern  []byte          // of a search
	negated  bool            // of a search

	at, height int // for the parser
}

// evaluate works from left to right and no further than it must. The order shows,
// because a failure that it meets fails the whole expression.
func (n *node) evaluate(properties []text) value {
	switch n.op {
	case opLiteral:
		return n.literal
	case opProperty:
		if properties[n.slot].bytes == nil {
			return value{kind: kindNull}
		}
		return value{kind: kindText, text: &properties[n.slot]}
	case opAnd, opOr:
		return n.evaluateChain(properties)
	case opContains, opStartsWith, opEndsWith:
		if len(n.pattern) == 0 {
			return boolean(false)
		}
	}
	v := n.operands[0].evaluate(properties)
	if v.kind == kindFailed {
		return v
	}
	switch n.op {
	case opIsNull:
		return boolean(v.kind == kindNull)
	case opEqual:
		return equal(v, n.operands[1].evaluate(properties))
	case opContains, opStartsWith, opEndsWith:
		return boolean(v.kind == kindText && n.search(v.text.bytes) != n.negated)
	}
	if v.kind == kindNull {
		return v
	}
	return n.evaluateKnown(v, properties)
}

// evaluateKnown applies an operator that is null whenever its first operand, v, is.
func (n *node) evaluateKnown(v value, properties []text) value {
	switch n.op {
	case opBareProperty:
		return boolean(false)
	case opMinus:
		return v.minus()
	case opNot:
		return boolean(v.is(false))
	case opIn:
		return boolean(n.members[string(v.text.bytes)])
	case opBetween:
		above := inOrder(v, opGreaterOrEqual, n.operands[1].evaluate(properties))
		if above.is(false) || above.kind == kindFailed {
			return above
		}
		if below := inOrder(v, opLessOrEqual, n.operands[2].evaluate(properties)); !below.is(true) {
			return below
		}
		return above
	default:
		return inOrder(v, n.op, n.operands[1].evaluate(properties))
	}
}

// evaluateChain is AND or OR in three-valued logic.
func (n *node) evaluateChain(properties []text) value {
	decisive := n.op == opOr
	result := boolean(!decisive)
	for _, operand := range n.operands {
		switch v := operand.evaluate(properties); {
		case v.is(decisive), v.kind == kindFailed:
			return v
		case v.kind == kindNull:
			result = v
		}
	}
	return result
}

func (n *node) search(subject []byte) bool {
	switch n.op {
	case opStartsWith:
		return bytes.HasPrefix(subject, n.pattern)
	case opEndsWith:
		return bytes.HasSuffix(subject, n.pattern)
	default:
		return bytes.Contains(subject, n.pattern)
	}
}
