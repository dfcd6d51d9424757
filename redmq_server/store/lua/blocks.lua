-- Finding an append's elements among the commit's, which Redis is sent once however many queues get them.
--
-- Needs  `commit.elements`, and in `commit.blocks` the place there of each block's first
-- Gives  one function, of an append and the commit, that returns its elements and their places in the sender's batch

return function(append, commit)
  local elements, picks = {}, append.picks and cjson.decode(append.picks) or {}
  local at = commit.blocks[append.block + 1]
  for i = 1, append.count do
    picks[i] = picks[i] or i - 1
    elements[i] = commit.elements[at + (append.dense and i - 1 or picks[i])]
  end
  return elements, picks
end
