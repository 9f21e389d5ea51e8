// Answers gRPC health checks on the port that it is given: the service `up` is serving, and any other is not.
import { createServer } from 'node:http2';

function answer(stream) {
  stream.on('data', (request) => {
    const status = request.subarray(7).toString() === 'up' ? 1 : 2;
    stream.respond({ ':status': 200, 'content-type': 'application/grpc' }, { waitForTrailers: true });
    stream.on('wantTrailers', () => stream.sendTrailers({ 'grpc-status': '0' }));
    stream.end(Buffer.from([0, 0, 0, 0, 2, 0x08, status]));
  });
}

createServer().on('stream', answer).listen(Number(process.argv[2]), '127.0.0.1');
