-- For a call whose work is in the reads behind its script.
--
-- KEYS    those that the reads use

return {}
