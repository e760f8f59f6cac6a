//! Splits an HTTP/2 body into gRPC messages, and frames messages as a body.
//!
//! tonic's codec keeps, for as long as a stream lasts, buffers as large as its largest messages. For an Envoy those
//! are all of its fleet's listeners, a megabyte, and a replica has hundreds of streams. So here each message has a
//! buffer of its own.

use bytes::{Buf, BufMut, Bytes};
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use prost::Message;
use tonic::{Status, body::Body, metadata::GRPC_CONTENT_TYPE};

use super::grpc::Messages;

/// A byte that says whether the message is compressed, and its length.
const HEADER: usize = 5;

struct Reader {
    body: Body,
    rest: Bytes,
}

impl Reader {
    /// Fewer bytes only if the body ends. Memory is taken as they arrive, whatever length was announced.
    async fn read(&mut self, length: usize) -> Result<Vec<u8>, Status> {
        let mut bytes = Vec::new();
        loop {
            bytes.put((&mut self.rest).take(length - bytes.len()));
            if self.rest.is_empty() {
                // An empty view still holds the connection's buffer.
                self.rest = Bytes::new();
            }
            if bytes.len() == length {
                return Ok(bytes);
            }
            match self.body.frame().await.transpose()? {
                Some(frame) => self.rest = frame.into_data().unwrap_or_default(),
                None => return Ok(bytes),
            }
        }
    }

    async fn message<M: Message + Default>(&mut self, most_bytes: usize) -> Result<Option<M>, Status> {
        let cut_short = || Status::internal("the stream ended within a message");
        let length = match self.read(HEADER).await?[..] {
            [] => return Ok(None),
            [0, a, b, c, d] => u32::from_be_bytes([a, b, c, d]) as usize,
            [_, _, _, _, _] => return Err(Status::unimplemented("requests must not be compressed")),
            _ => return Err(cut_short()),
        };
        if length > most_bytes {
            return Err(Status::out_of_range(format!(
                "a request of {length} bytes is over the limit of {most_bytes}"
            )));
        }
        let bytes =
            Some(self.read(length).await?).filter(|bytes| bytes.len() == length).ok_or_else(cut_short)?;
        M::decode(&bytes[..]).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}

/// Ends after its first error.
pub(super) fn decode<M: Message + Default + 'static>(body: Body, most_bytes: usize) -> Messages<M> {
    let next = move |mut reader: Reader| async move {
        Ok(reader.message(most_bytes).await?.map(|message| (message, reader)))
    };
    stream::try_unfold(Reader { body, rest: Bytes::new() }, next).fuse().boxed()
}

/// The first error, or else success, is the response's status.
pub(super) fn encode<M: Message + 'static>(messages: Messages<M>) -> http::Response<Body> {
    let frames = stream::unfold(Some(messages), async |messages| {
        let mut messages = messages?;
        let end = match messages.next().await.map(|message| framed(&message?)) {
            Some(Ok(bytes)) => return Some((Ok(Frame::data(bytes)), Some(messages))),
            Some(Err(status)) => status,
            None => Status::ok(""),
        };
        let mut trailers = http::HeaderMap::new();
        Some((end.add_header(&mut trailers).map(|()| Frame::trailers(trailers)), None))
    });
    let mut response = http::Response::new(Body::new(StreamBody::new(frames.fuse())));
    response.headers_mut().insert(http::header::CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}

fn framed(message: &impl Message) -> Result<Bytes, Status> {
    let length = message.encoded_len();
    let announced =
        u32::try_from(length).map_err(|_| Status::resource_exhausted("a response is over 4 GiB"))?;
    let mut bytes = Vec::with_capacity(HEADER + length);
    bytes.put_u8(0);
    bytes.put_u32(announced);
    message.encode(&mut bytes).map_err(|error| Status::internal(error.to_string()))?;
    Ok(bytes.into())
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;
    use tonic::{Code, Streaming, codec::Codec};
    use tonic_prost::ProstCodec;

    use super::*;

    async fn read(bytes: &[u8], chunk: usize, most_bytes: usize) -> Result<Vec<String>, Code> {
        let frames: Vec<_> =
            bytes.chunks(chunk).map(|it| Ok::<_, Status>(Frame::data(Bytes::copy_from_slice(it)))).collect();
        let body = Body::new(StreamBody::new(stream::iter(frames)));
        decode(body, most_bytes).try_collect().await.map_err(|status| status.code())
    }

    #[tokio::test]
    async fn messages_are_read_however_the_body_is_cut_and_bad_ones_end_it() {
        let messages = ["first", "", "last"].map(String::from);
        let bytes = messages.each_ref().map(|message| framed(message).unwrap()).concat();
        for chunk in 1..=bytes.len() {
            assert_eq!(read(&bytes, chunk, 7).await, Ok(messages.to_vec()));
        }
        assert_eq!(read(&bytes, 4, 6).await, Err(Code::OutOfRange));
        for cut in [2, HEADER + 1] {
            assert_eq!(read(&bytes[..cut], 4, 7).await, Err(Code::Internal));
        }
        assert_eq!(read(&[1, 0, 0, 0, 0], 4, 7).await, Err(Code::Unimplemented));
        assert_eq!(read(&[0, 0, 0, 0, 1, 0xff], 4, 7).await, Err(Code::Internal));
    }

    #[tokio::test]
    async fn tonic_reads_the_messages_and_then_the_status() {
        let items =
            [Ok("first".to_owned()), Err(Status::unavailable("try the next")), Ok("never".to_owned())];
        let (head, body) = encode(stream::iter(items).boxed()).into_parts();
        let decoder = ProstCodec::<String, String>::default().decoder();
        let mut messages = Streaming::new_response(decoder, body, head.status, None, None);
        assert_eq!(messages.message().await.unwrap().unwrap(), "first");
        let end = messages.message().await.unwrap_err();
        assert_eq!((end.code(), end.message()), (Code::Unavailable, "try the next"));
    }
}
