"""From the bytes on the wire to text: content codings, media types and character encodings."""
