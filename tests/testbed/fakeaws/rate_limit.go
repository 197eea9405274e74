package fakeaws

import "math"

// GetEC2TokenCount returns the number of tokens left in the bucket of EnableEC2RateLimit, or +Inf without a rate limit.
func (s *Server) GetEC2TokenCount() float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ec2Limiter == nil {
		return math.Inf(1)
	}
	return s.ec2Limiter.Tokens()
}
