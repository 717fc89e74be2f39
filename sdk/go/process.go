package sdk

import (
	"context"
	"fmt"
)

// A Process runs in the background. Its output comes back as exact bytes.
type Process struct {
	PID     int    `json:"pid"`
	Command string `json:"command"`
	Running bool   `json:"running"` // When it was fetched.

	sandbox *Sandbox
}

// Start runs a shell line in the background, by default with no timeout. Its output is had from
// [Process.Follow] and [Process.Wait], not through the options.
func (s *Sandbox) Start(ctx context.Context, command string, options *RunOptions) (*Process, error) {
	request := execution{Command: &command}
	if err := request.apply(options); err != nil {
		return nil, err
	}
	if request.Stdout != nil || request.Stderr != nil {
		return nil, invalid("a background process has no Stdout or Stderr: use Follow")
	}
	process := &Process{Command: command, Running: true, sandbox: s}
	if err := s.client.call(ctx, "POST", s.route("/processes"), request, process); err != nil {
		return nil, err
	}
	return process, nil
}

// Processes lists the background processes, with those that have lately ended.
func (s *Sandbox) Processes(ctx context.Context) ([]*Process, error) {
	var reply struct {
		Processes []Process `json:"processes"`
	}
	if err := s.client.call(ctx, "GET", s.route("/processes"), nil, &reply); err != nil {
		return nil, err
	}
	processes := make([]*Process, len(reply.Processes))
	for i := range processes {
		processes[i] = &reply.Processes[i]
		processes[i].sandbox = s
	}
	return processes, nil
}

// Input writes to the process's standard input.
func (p *Process) Input(ctx context.Context, data []byte) error {
	return p.post(ctx, "/input", map[string]any{"data": data, "encoding": "base64"})
}

// CloseInput ends the process's standard input.
func (p *Process) CloseInput(ctx context.Context) error {
	return p.post(ctx, "/input", map[string]any{"close": true})
}

// Signal sends a signal, such as "SIGTERM".
func (p *Process) Signal(ctx context.Context, signal string) error {
	return p.post(ctx, "/signal", map[string]any{"signal": signal})
}

// Wait returns once the process has ended, with the output that is still kept. The end of ctx
// leaves the process running.
func (p *Process) Wait(ctx context.Context) (*Output, error) {
	for {
		// Each wait is short enough for a proxy.
		text, err := p.sandbox.client.fetch(ctx, "GET", p.route("?wait_seconds=30&encoding=base64"), nil)
		if err != nil {
			return nil, err
		}
		var state Process
		if err := decode(text, &state); err != nil {
			return nil, err
		}
		if !state.Running {
			return decodeOutput(text, true)
		}
	}
}

// Follow passes the output from offset on to take, until the process ends or take fails. To
// resume, call it again with the last chunk's Offset.
func (p *Process) Follow(ctx context.Context, offset int64, take func(Chunk) error) (*Output, error) {
	path := p.route(fmt.Sprintf("/output?encoding=base64&offset=%d", offset))
	body, err := p.sandbox.client.open(ctx, "GET", path, nil)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return readStream(body, true, take)
}

func (p *Process) post(ctx context.Context, action string, request any) error {
	return p.sandbox.client.call(ctx, "POST", p.route(action), request, nil)
}

func (p *Process) route(rest string) string {
	return p.sandbox.route(fmt.Sprintf("/processes/%d%s", p.PID, rest))
}
