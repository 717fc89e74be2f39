package sdk

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
)

// A privateServer watches a pipe, so it ends however its parent does.
type privateServer struct {
	url      string
	command  *exec.Cmd
	lifeline io.Closer
	log      lastWords
	stopping sync.Once
	ending   error
}

// lastWords keeps the end of what is written to it.
type lastWords []byte

func (w *lastWords) Write(p []byte) (int, error) {
	const kept = 2000
	*w = append(*w, p...)
	if len(*w) > kept {
		*w = (*w)[len(*w)-kept:]
	}
	return len(p), nil
}

func startPrivateServer() (*privateServer, error) {
	program := os.Getenv("SANDBOXED_BIN")
	if program == "" {
		program = "sandboxed"
	}
	s := &privateServer{command: exec.Command(program, "server", "--private")}
	announcement, err := s.start()
	if err != nil {
		message := fmt.Sprintf("cannot run %s: %v; install sandboxed, or set SANDBOXED_BIN to the "+
			"program or SANDBOXED_URL to a server", program, err)
		return nil, &Error{Code: "server_start_failed", Message: message, cause: err}
	}

	line, _ := bufio.NewReader(announcement).ReadString('\n')
	if s.url = strings.TrimSuffix(line, "\n"); !strings.HasPrefix(s.url, "unix:") {
		cause := s.stop()
		message := "the private server did not start: " + strings.TrimSpace(string(s.log))
		return nil, &Error{Code: "server_start_failed", Message: message, cause: cause}
	}
	return s, nil
}

func (s *privateServer) start() (announcement io.Reader, err error) {
	s.command.Stderr = &s.log
	s.command.SysProcAttr = ownSession()
	if s.lifeline, err = s.command.StdinPipe(); err != nil {
		return nil, err
	}
	if announcement, err = s.command.StdoutPipe(); err != nil {
		return nil, err
	}
	return announcement, s.command.Start()
}

func (s *privateServer) stop() error {
	s.stopping.Do(func() {
		s.lifeline.Close()
		s.ending = s.command.Wait()
	})
	return s.ending
}
