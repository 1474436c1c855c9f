package client

// Misplace gives d a log position at which its broker has no message, as after a loss.
func Misplace(d *Delivery) *Delivery {
	d.stored.position++
	return d
}
