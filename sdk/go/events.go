package sdk

import (
	"bufio"
	"bytes"
	"io"
)

// A Chunk is a piece of a program's output.
type Chunk struct {
	Stream string `json:"-"` // "stdout", "stderr", or "gap" for output that is no longer kept.
	Text   string `json:"text"`
	Offset int64  `json:"offset"` // Where to resume after this piece.
}

func nextEvent(lines *bufio.Reader) (name string, data []byte, err error) {
	for {
		line, err := lines.ReadBytes('\n')
		if err == io.EOF {
			err = &Error{Code: "connection_failed", Message: "the stream ended before its result"}
		}
		if err != nil {
			return "", nil, err
		}
		field, value, _ := bytes.Cut(line, []byte(":"))
		switch string(field) {
		case "event":
			name = string(bytes.TrimSpace(value))
		case "data":
			data = append(data, value...)
		case "\n", "\r\n":
			return name, data, nil
		}
	}
}

// readStream skips the events that it does not know, which a later server may add.
func readStream(body io.Reader, binary bool, take func(Chunk) error) (*Output, error) {
	lines := bufio.NewReader(body)
	var displays []Display
	for {
		name, data, err := nextEvent(lines)
		switch name {
		case "stdout", "stderr", "gap":
			err = takeChunk(name, data, binary, take)
		case "display":
			var display Display
			err = decode(data, &display)
			displays = append(displays, display)
		case "error":
			err = refusal(data, 0)
		case "result":
			output, err := decodeOutput(data, binary)
			if err == nil {
				output.Displays = displays
			}
			return output, err
		}
		if err != nil {
			return nil, err
		}
	}
}

func takeChunk(stream string, data []byte, binary bool, take func(Chunk) error) error {
	chunk := Chunk{Stream: stream}
	if err := decode(data, &chunk); err != nil {
		return err
	}
	if binary {
		if err := fromBase64(&chunk.Text); err != nil {
			return err
		}
	}
	return take(chunk)
}
